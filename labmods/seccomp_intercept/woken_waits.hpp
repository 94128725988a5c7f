// The kernel drops a signal that a process ignores, unless the process is traced. Then the signal wakes a thread, and
// fails those waits with EINTR that the kernel never restarts, such as epoll_wait. The tracer restarts them instead.
#pragma once

#include <sys/types.h>

#include <map>
#include <weir/units.hpp>

namespace weir::supervisor {

class WokenWaits {
 public:
  /// For a thread that has stopped to take `signal`. Only its tracer may call this.
  void restart_if_ignored(pid_t thread, int signal);
  void forget(pid_t thread) { restarts_.erase(thread); }

 private:
  /// A restart begins the timeout again, so a stream of signals would keep a wait from ever ending.
  struct Restart {
    Instant first_at;
    uint64_t sleeps = 0;
  };

  std::map<pid_t, Restart> restarts_;
};

}  // namespace weir::supervisor
