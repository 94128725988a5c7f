// Keeps signals from failing calls that the kernel would never interrupt.
//
// Until the supervisor has taken a call, a signal ends its wait, and with a handler that lacks SA_RESTART the call
// fails with EINTR, even a read of a regular file. No answer of the supervisor's can prevent that. So a process that
// installs such a handler is traced: it stops for signals only, and there the failure is turned into a restart.
#pragma once

#include <condition_variable>

#include "call.hpp"

namespace weir::supervisor {

class SignalGuard {
 public:
  SignalGuard();

  /// For rt_sigaction.
  Reply serve(Call& call);
  /// Returns once all its threads are traced, or cannot be. They are let go at its next exec.
  void protect(pid_t process);

 private:
  /// ptrace wants every request from one thread.
  void run();

  BriefDescriptor bell_;
  std::mutex mutex_;
  std::condition_variable is_served_;
  std::vector<pid_t> wanted_;
  bool is_running_ = false;
};

}  // namespace weir::supervisor
