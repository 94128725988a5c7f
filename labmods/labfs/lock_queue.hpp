// The callers that wait for file locks, in the order in which they asked.
//
// A waiter has no request in the stack, so it delays no change of the stack. It waits in the kernel for a byte that the
// queue has locked: a signal ends that wait as it would any wait for a lock, and so does the runtime's death.
#pragma once

#include <list>

#include "open_files.hpp"

namespace weir::labfs {

class LockQueue {
 public:
  LockQueue() = default;
  LockQueue(const LockQueue&) = delete;
  ~LockQueue() { stop(); }

  /// Returns the ticket, or -EAGAIN if the caller has to ask again by itself. `random` is below 2^63.
  int64_t add(const StackEnvironment& environment, const OpenFile& file, const files::Lock& wanted, uint64_t random);
  void withdraw(uint64_t ticket);
  /// Gives each waiter for a lock on `node`, or with 0 on any file, its lock if that can be had now.
  void grant(OpenFiles& open_files, uint64_t node = 0);
  /// Wakes all waiters, who then ask again.
  void stop();
  [[nodiscard]] bool is_empty() const { return waiters_.empty(); }
  /// Whether some still wait, and one has begun or ended a wait since the last call.
  bool take_news() { return std::exchange(has_news_, false) && !is_empty(); }

 private:
  struct Waiter {
    uint64_t ticket;
    uint64_t handle;
    uint64_t node;
    files::Lock wanted;
  };

  [[nodiscard]] bool set_byte(uint64_t ticket, short type) const;

  int descriptor_ = -1;
  bool has_news_ = false;
  std::list<Waiter> waiters_;
};

}  // namespace weir::labfs
