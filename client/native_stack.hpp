// An open stack: its pool of queues for blocking calls, its mapping, and the files that are open in it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "client/cached_values.hpp"
#include "client/native_queue.hpp"

namespace weir::native {

/// One epoch of a stack. Its modules' hooks are looked up only if it runs inline.
struct MappedEpoch {
  Mapping shape;
  Mapping state;
  StackView view;
};

struct OpenedFile {
  /// By which it was opened, for rules to match.
  std::string path;
  bool appends = false;
};

class NativeStack {
 public:
  explicit NativeStack(std::shared_ptr<Source> source);
  ~NativeStack();

  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }
  CachedValues& cached_values() { return cached_values_; }

  /// Where the runtime has no room for another queue, it waits for one that other threads are using.
  Result<std::unique_ptr<NativeQueue>> borrow(size_t buffer_size);
  /// A queue that is not kept is closed.
  void give_back(std::unique_ptr<NativeQueue> queue, bool is_kept);
  Result<std::shared_ptr<const MappedEpoch>> current_epoch();

  /// The number by which a store knows that this process still has its files open, or a negated errno. It is 0 for
  /// a store with a port, which ends with this process.
  int64_t liveness_lock();
  /// The descriptor that holds that lock, or -1.
  [[nodiscard]] int liveness_descriptor() const { return liveness_descriptor_; }
  /// Passing nothing forgets the file.
  void note_file(int64_t handle, std::optional<OpenedFile> file);
  /// Empty for a handle that this stack did not open.
  OpenedFile file(int64_t handle);

 private:
  /// A fork waits for every stack's mutex, which a thread that the child does not have would never release.
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  bool await_return(std::unique_lock<std::mutex>& lock);

  std::shared_ptr<Source> source_;
  CachedValues cached_values_{*source_};
  /// Off the cache lines that a cached read needs.
  alignas(64) std::mutex mutex_;
  std::vector<std::unique_ptr<NativeQueue>> pool_;
  size_t borrowed_ = 0;
  uint64_t returns_ = 0;
  std::condition_variable returned_;
  std::shared_ptr<const MappedEpoch> epoch_;
  Descriptor liveness_directory_;
  std::atomic<int> liveness_descriptor_ = -1;
  int64_t liveness_lock_ = 0;
  std::unordered_map<int64_t, OpenedFile> files_;
};

}  // namespace weir::native
