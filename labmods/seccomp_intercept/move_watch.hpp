// Tells a call that blocks on a copy that another thread has moved that open file to the source.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

class MoveWatch {
 public:
  /// `borrowed` is the supervisor's own descriptor of the thread's open file. It must last until the source is taken.
  MoveWatch(const Task& task, int descriptor, int borrowed);
  MoveWatch(const MoveWatch&) = delete;
  MoveWatch& operator=(const MoveWatch&) = delete;
  ~MoveWatch();

  /// Once after a move, the open file that has taken the copy's place.
  ScopedDescriptor take_source();

  /// Before `source` replaces the descriptor.
  static void announce(const Task& task, int descriptor, int source);

 private:
  [[nodiscard]] bool is_on(const Task& task, int descriptor) const;

  uint32_t process_;
  int descriptor_;
  /// Negative once it has moved.
  int borrowed_;
  ScopedDescriptor source_{-EBADF};
};

}  // namespace weir::supervisor
