// An open stack: blocking calls and permits, each on a queue that it borrows from the stack's pool.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/function_ref.hpp"
#include "client/native_queue.hpp"
#include "client/permit.hpp"

namespace weir::native {

class NativeStack;

struct Permit {
  std::shared_ptr<NativeStack> stack;
  std::optional<InlinePermit> in_caller{};
  std::unique_ptr<NativeQueue> queue{};
  /// How many permits the thread that asked still has.
  std::shared_ptr<std::atomic<uint32_t>> held{};
};

/// One request to a stack that stores keys or files.
struct Exchange {
  /// What it does, for a message: "get" makes "cannot get KEY in STACK: cause".
  const char* verb;
  /// Its `size` is that of the data.
  Description description;
  std::string_view path{};
  std::string_view target{};
  /// That of the whole call, if this is one piece of several.
  StopSignalWatcher* stop = nullptr;
};

struct OpenedFile {
  /// By which it was opened, for rules to match.
  std::string path;
  bool appends = false;
};

/// Its functions return what those of the C API do.
class NativeStack {
 public:
  explicit NativeStack(std::shared_ptr<Source> source) : source_{std::move(source)} {}

  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }

  int64_t transfer(weir_op op, std::byte* data, size_t size, uint64_t offset);
  int64_t call_without_data(weir_op op, uint64_t size, uint64_t offset);
  /// `before` fills in the data, and `after` is shown it with the result, if one came.
  int64_t exchange(const Exchange& request, FunctionRef<void(std::byte*)> before,
                   FunctionRef<void(const std::byte*, int64_t)> after);
  /// The number by which a file stack knows that this process still has its files open, or a negated errno.
  int64_t liveness_lock();
  /// Nothing forgets the file.
  void note_file(int64_t handle, std::optional<OpenedFile> file);
  /// Empty for a handle that this stack did not open.
  OpenedFile file(int64_t handle);
  int ask(Permit& permit, Op op, std::string_view path, uint64_t size);
  void report(Permit& permit, int64_t result);

 private:
  bool await_return(std::unique_lock<std::mutex>& lock);
  Result<std::unique_ptr<NativeQueue>> borrow(size_t buffer_size);
  void give_back(std::unique_ptr<NativeQueue> queue);
  Result<std::shared_ptr<const MappedEpoch>> current_epoch();
  int64_t meet_challenge(int64_t challenge, FunctionRef<int64_t()> send_again);
  int64_t call(NativeQueue& queue, const weir_request& request, StopSignalWatcher& stop) const;

  std::shared_ptr<Source> source_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<NativeQueue>> pool_;
  size_t borrowed_ = 0;
  uint64_t returns_ = 0;
  std::condition_variable returned_;
  std::shared_ptr<const MappedEpoch> epoch_;
  Descriptor liveness_directory_;
  int64_t liveness_lock_ = 0;
  std::unordered_map<int64_t, OpenedFile> files_;
};

}  // namespace weir::native
