// A move to the source carries a descriptor's position over, so a read or a seek in its middle would be lost. This lock
// keeps them apart.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

class PositionLock {
 public:
  /// A use waits for moves, and for other uses of the same open file, in any process. A move replaces several
  /// descriptors one by one, so it excludes everything on that copy in its process.
  enum class Purpose : bool { use, move };

  /// `copy` is what the descriptor was open on when the call came. It may have been moved when this returns.
  PositionLock(Task& task, int descriptor, const struct stat& copy, Purpose purpose = Purpose::use);
  PositionLock(const PositionLock&) = delete;
  PositionLock& operator=(const PositionLock&) = delete;
  ~PositionLock();

  /// Nothing if the descriptor is no longer on the copy.
  [[nodiscard]] std::optional<int64_t> position() const;
  /// Keeps the lock until the thread has made the system call `call` itself. That call must change `position`, since
  /// that is how its end is seen.
  void leave_to_thread(long call, int64_t position);

 private:
  Task& task_;
  int descriptor_;
  ino_t inode_;
  bool is_left_ = false;
};

/// A thread that makes a call has finished its last one.
void release_position_lock(const Task& task);
/// For a descriptor that is new: nobody has used it, whatever had its number before.
void release_position_lock(const Task& task, int descriptor);

}  // namespace weir::supervisor
