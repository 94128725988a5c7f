#include "base/threads.hpp"

#include <sys/prctl.h>

namespace weir {

sigset_t signal_set(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

sigset_t mask_signals(int how, const sigset_t& signals) {
  sigset_t before;
  ::pthread_sigmask(how, &signals, &before);
  return before;
}

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGSYS}) sigdelset(&blocked, fault);
  const ScopedSignalMask inherited{SIG_SETMASK, blocked};
  return std::thread{[name, run = std::move(body)] {
    ::prctl(PR_SET_NAME, name);
    run();
  }};
}

}  // namespace weir
