// Tells a call that blocks on a copy that another thread has moved its descriptor to the source.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

class MoveWatch {
 public:
  MoveWatch(const Task& task, int descriptor);
  MoveWatch(const MoveWatch&) = delete;
  MoveWatch& operator=(const MoveWatch&) = delete;
  ~MoveWatch();

  /// Once after a move, the open file that has taken the copy's place.
  ScopedDescriptor take_source();

  static void announce(const Task& task, int descriptor, int source);

 private:
  uint32_t process_;
  int descriptor_;
  ScopedDescriptor source_{-EBADF};
};

}  // namespace weir::supervisor
