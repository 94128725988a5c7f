// An open file's locks end at its release, which the kernel sends only after `close` has returned. So a lock that is
// refused just after a holder's flush is tried again once that release has come.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <weir/units.hpp>

namespace weir::fuse_door {

class PendingReleases {
 public:
  void note_lock(uint64_t node, uint64_t handle);
  void note_flush(uint64_t node, uint64_t handle);
  void note_release(uint64_t node, uint64_t handle);
  /// How many files that have had a lock were released so far.
  uint64_t count();
  /// Waits for the releases that may be on their way for this file, and returns `count`.
  uint64_t await(uint64_t node);

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  /// The open files that have had a lock, by node and handle, each with the time until which its release is expected.
  std::map<std::pair<uint64_t, uint64_t>, Instant> holders_;
  uint64_t count_ = 0;
};

}  // namespace weir::fuse_door
