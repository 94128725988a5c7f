#include "tools/weir/run/supervisor.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace weir::cli {
namespace {

void raise_by_default(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  ::sigprocmask(SIG_BLOCK, &only, nullptr);
}

/// Otherwise a reader would see the end of a pipe only when Weir ends, and not when the command closes it.
void let_go_of_descriptors() {
  ::close(STDIN_FILENO);
  ::close(STDOUT_FILENO);
}

}  // namespace

Result<int> supervise(const std::function<int()>& start, const std::function<void()>& tick, Duration interval) {
  sigset_t all;
  sigset_t inherited_mask;
  sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &inherited_mask);
  const auto inherited_disposition = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) return system_failure("cannot start the command");
  if (child == 0) {
    // SIGKILL is the one signal that cannot be passed on.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) std::raise(SIGKILL);
    std::signal(SIGCHLD, inherited_disposition);
    ::sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    ::_exit(start());
  }
  let_go_of_descriptors();

  for (bool is_stopping = false;;) {
    siginfo_t signal{};
    const timespec patience{interval / 1s, (interval % 1s).count()};
    if (::sigtimedwait(&all, &signal, tick ? &patience : nullptr) < 0) {
      if (errno == EAGAIN) tick();
      continue;
    }
    // A line of progress that nobody reads is no reason to end the command.
    if (signal.si_signo == SIGPIPE && signal.si_pid == parent) continue;
    const bool is_stop = signal.si_signo == SIGTSTP || signal.si_signo == SIGTTIN || signal.si_signo == SIGTTOU;
    is_stopping = is_stopping || is_stop;
    // What the terminal sends has reached the whole process group, but a hang-up goes to the session's leader alone.
    const bool child_has_it = signal.si_code == SI_KERNEL && (signal.si_signo != SIGHUP || ::getsid(0) != parent);
    if (signal.si_signo != SIGCHLD && !child_has_it) ::kill(child, signal.si_signo);
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (ended == child && !WIFSTOPPED(status)) return status;
      // The shell must see the job stop. A command that alone is sent SIGSTOP will alone be sent SIGCONT.
      if (ended == child && (std::exchange(is_stopping, false) || WSTOPSIG(status) != SIGSTOP)) std::raise(SIGSTOP);
    }
  }
}

int end_like(int wait_status) {
  constexpr int signalled = 128;
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  ::prctl(PR_SET_DUMPABLE, 0);
  raise_by_default(WTERMSIG(wait_status));
  return signalled + WTERMSIG(wait_status);
}

}  // namespace weir::cli
