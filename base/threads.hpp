#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace weir {

sigset_t signal_set(std::initializer_list<int> signals);

/// Changes this thread's signal mask as pthread_sigmask does, and returns the earlier mask.
sigset_t mask_signals(int how, const sigset_t& signals);

/// As mask_signals, until the end of the scope.
class ScopedSignalMask {
 public:
  ScopedSignalMask(int how, const sigset_t& signals) : before_{mask_signals(how, signals)} {}
  ScopedSignalMask(const ScopedSignalMask&) = delete;
  ~ScopedSignalMask() { mask_signals(SIG_SETMASK, before_); }

 private:
  sigset_t before_;
};

/// Starts a thread with all signals blocked but faults such as SIGSEGV. Throws if it cannot.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace weir
