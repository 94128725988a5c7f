// What lies around a queued stack: the runtime's directory, and the other stacks.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <weir/request.hpp>
#include <weir/result.hpp>

namespace weir {

/// A way into a stack from within its runtime's process, with no ring between. Any thread may use it, but none that is
/// running that stack's modules. No request may be in flight when it is destroyed.
class LocalPort {
 public:
  using Reply = void (*)(void* argument, const Request& ended);

  virtual ~LocalPort() = default;
  /// `reply` is called during a turn of the stack that was entered, perhaps before this returns.
  virtual void send(const Request& request, Reply reply, void* argument) = 0;
  /// Waits for the request's result.
  virtual int64_t call(const Request& request) = 0;
  /// For a stack that ends in `passthrough`: waits for the grant, makes `own_call`, and reports what that returns.
  virtual int64_t ask(const Request& request, const std::function<int64_t()>& own_call) = 0;
  /// Whether the stack's `allow` names the caller.
  virtual bool allows(const Caller& caller) = 0;
  /// Like `send`, on behalf of a request that the calling module holds. Cancelling `cause`, or letting it skip the
  /// limits, then does the same to `request`.
  virtual void send_for(const Request& /*cause*/, const Request& request, Reply reply, void* argument) {
    send(request, reply, argument);
  }
};

/// A directory of the runtime's that stays empty. A descriptor of it stands for an open file of a stack, and holds a
/// lock on some bytes: the kernel lets go of that at the last close, wherever the descriptor has gone.
inline constexpr const char* liveness_directory_name = "tethers";

/// Of the data that a stack keeps.
enum class Health : uint8_t {
  good,
  /// Requests that need more room fail.
  full,
  /// The device has failed, and so do requests that need it.
  failed,
  /// The device works again. The runtime stops and starts the modules that `remembers_the_rest`.
  needs_restart,
};

class StackEnvironment {
 public:
  /// Enters a stack that was mounted before this one, at its first module or the one with the id `at`.
  virtual Result<std::unique_ptr<LocalPort>> enter(const std::string& name, const std::string& at) = 0;
  /// Whether the queue with this id still exists, so that its requests could be replayed.
  [[nodiscard]] virtual bool has_queue(uint64_t /*id*/) const { return true; }
  /// For `weir ls`, the log and the metrics. It holds until the next report.
  virtual void report_health(Health /*health*/, const std::string& /*cause*/) {}
  /// Fails if the image's file system is not mounted, or if one that is missing is known to have existed.
  /// This and `note_image` may block, so they are for a lent thread.
  virtual Result<> check_image(const std::string& /*image*/, bool /*is_missing*/) { return {}; }
  /// The stack has opened this image.
  virtual void note_image(const std::string& /*image*/) {}

  std::string directory;
  /// The path of a file that one module may keep state in. It outlasts a killed daemon, and goes with the stack. So do
  /// all files whose paths begin with it.
  std::string kept_file;
  /// The stack is opened only to be read: nothing is written, and what is damaged is stepped over.
  bool is_inspected = false;
  /// Any other runtime ends with its programs.
  bool is_daemon = false;

 protected:
  ~StackEnvironment() = default;
};

}  // namespace weir
