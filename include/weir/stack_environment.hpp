// The environment of a queued stack: the runtime's directory, and the other stacks.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <weir/request.hpp>
#include <weir/result.hpp>

namespace weir {

class CallerTable;
class SharedCacheWriter;

/// Sends requests to a stack from inside its runtime's process, without a ring. Any thread may use the port, except
/// while running that stack's modules. No request may be in flight when the port is destroyed.
class LocalPort {
 public:
  using Reply = void (*)(void* argument, const Request& ended);

  virtual ~LocalPort() = default;
  /// `reply` is called during a turn of the receiving stack, possibly before `send` returns.
  virtual void send(const Request& request, Reply reply, void* argument) = 0;
  /// Waits for the request's result.
  virtual int64_t call(const Request& request) = 0;
  /// For a stack that ends in `passthrough`: waits for the grant, makes `own_call`, and reports what that returns.
  /// If `request.buffers` has room, a module may answer instead. The answer is then there, and the result is its size.
  virtual int64_t ask(const Request& request, const std::function<int64_t()>& own_call) = 0;
  /// Whether the stack's `allow` names the caller.
  virtual bool allows(const Caller& caller) = 0;
  /// Like `send`, on behalf of a request `cause` that the calling module holds. If `cause` is cancelled or expedited
  /// past the limits, so is `request`.
  virtual void send_for(const Request& /*cause*/, const Request& request, Reply reply, void* argument) {
    send(request, reply, argument);
  }
};

/// An empty directory in the runtime's directory. A descriptor of it represents an open file of a stack, and holds a
/// byte-range lock, the liveness lock. The kernel releases the lock at the last close, in whichever process.
inline constexpr const char* liveness_directory_name = "tethers";

/// A regular file in the runtime's directory that every client can open. A store locks one byte of it for each caller
/// that waits for a file lock, and the caller waits in the kernel for that byte.
inline constexpr const char* lock_wait_file_name = "namespace";

/// The health of a stack's storage.
enum class Health : uint8_t {
  good,
  /// Requests that need more room fail.
  full,
  /// The device has failed, and so do requests that need it.
  failed,
  /// The device works again. The runtime restarts the modules that called Setup::remembers_the_rest.
  needs_restart,
};

class StackEnvironment {
 public:
  /// Opens a port to a stack that was mounted before this stack, at its first module or at the module with id `at`.
  virtual Result<std::unique_ptr<LocalPort>> enter(const std::string& name, const std::string& at) = 0;
  /// Whether the queue with this id still exists, so that its requests could be replayed.
  [[nodiscard]] virtual bool has_queue(uint64_t /*id*/) const { return true; }
  /// Reports to `weir ls`, the log and the metrics. The state lasts until the next report.
  virtual void report_health(Health /*health*/, const std::string& /*cause*/) {}
  /// Fails if the image's file system is not mounted, or if the image is missing but is known to have existed. This and
  /// `note_image` may block, so call them through Executor::block.
  virtual Result<> check_image(const std::string& /*image*/, bool /*is_missing*/) { return {}; }
  /// Records that the stack has opened this image.
  virtual void note_image(const std::string& /*image*/) {}
  /// For a module that has called Setup::shares_cache, and takes requests of the kind `served`. Null while callers may
  /// not read by themselves. The cache may be replaced by an empty one between two turns, so do not keep it.
  virtual SharedCacheWriter* shared_cache(Kind /*served*/) { return nullptr; }
  /// The files that callers have opened by themselves. Null if there can be none.
  virtual const CallerTable* caller_table() { return nullptr; }

  std::string directory;
  /// The path of a file in which one module may keep state. The file survives a killed daemon, and is removed with the
  /// stack. The same holds for every file whose path begins with this path.
  std::string kept_file;
  /// The stack is open for inspection only: nothing is written, and damaged data is skipped.
  bool is_inspected = false;
  /// A runtime that is not a daemon exits when its programs do.
  bool is_daemon = false;

 protected:
  ~StackEnvironment() = default;
};

}  // namespace weir
