// Gets a worker off the core of a client that it is in a tight exchange with.
#pragma once

#include <cstdint>

namespace weir {

/// The kernel often wakes a thread on its waker's core, above all in a virtual machine. The two then take turns there,
/// at ten times the cost, and never look busy enough to be parted.
class CoreMigrator {
 public:
  /// For the worker's own thread, each time that a client on `cpu` has woken it.
  void note_wake_from(uint32_t cpu);

 private:
  uint32_t wakes_ = 0;
  uint64_t woken_at_ = 0;
  uint64_t moved_at_ = 0;
  uint64_t pause_ = 0;
};

}  // namespace weir
