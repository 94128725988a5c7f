#include "tools/weir/run/supervisor.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tools/weir/run/group_witness.hpp"
#include "tools/weir/run/service_manager.hpp"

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
void let_go_of_descriptors(std::initializer_list<int> own) {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) {
    // If the stream was closed from the start, its number may have gone to one of this process's own.
    if (std::ranges::count(own, stream) == 0) ::close(stream);
  }
}

bool has_reached_command(const siginfo_t& signal, pid_t command, GroupWitness& witness) {
  const bool was_for_group = witness.has_received(signal.si_signo, signal.si_pid);
  // What the terminal sends has reached the whole process group, but a hang-up goes to the session's leader alone.
  if (signal.si_code == SI_KERNEL) return signal.si_signo != SIGHUP || ::getsid(0) != ::getpid();
  return was_for_group && ::getpgid(command) == ::getpgrp();
}

}  // namespace

Result<int> supervise(const std::function<int()>& start, const std::function<void()>& tick, Duration interval) {
  sigset_t all;
  sigset_t inherited_mask;
  sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &inherited_mask);
  const auto inherited_disposition = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = ::getpid();
  const ServiceManagerLink manager = WEIR_TRY(ServiceManagerLink::create());
  const Descriptor signals{::signalfd(-1, &all, SFD_CLOEXEC)};
  if (!signals) return system_failure("cannot wait for signals");
  const pid_t child = ::fork();
  if (child < 0) return system_failure("cannot start the command");
  if (child == 0) {
    // SIGKILL is the one signal that cannot be passed on.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) std::raise(SIGKILL);
    std::signal(SIGCHLD, inherited_disposition);
    ::sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    manager.prepare_command();
    ::_exit(start());
  }
  let_go_of_descriptors({signals.get(), manager.descriptor()});
  manager.close_activated_sockets();
  GroupWitness witness;

  Instant next_tick = std::chrono::steady_clock::now() + interval;
  for (bool is_stopping = false;;) {
    std::array<pollfd, 2> sources{{{signals.get(), POLLIN, 0}, {manager.descriptor(), POLLIN, 0}}};
    const Duration time_left = std::max<Duration>(next_tick - std::chrono::steady_clock::now(), 0s);
    const timespec patience{time_left / 1s, (time_left % 1s).count()};
    if (::ppoll(sources.data(), sources.size(), tick ? &patience : nullptr, nullptr) == 0) {
      tick();
      next_tick = std::chrono::steady_clock::now() + interval;
    }
    manager.relay(child);
    siginfo_t signal{};
    if (constexpr timespec no_time{}; ::sigtimedwait(&all, &signal, &no_time) < 0) continue;
    // A line of progress that nobody reads is no reason to end the command.
    if (signal.si_signo == SIGPIPE && signal.si_pid == parent) continue;
    const bool is_stop = signal.si_signo == SIGTSTP || signal.si_signo == SIGTTIN || signal.si_signo == SIGTTOU;
    is_stopping = is_stopping || is_stop;
    if (signal.si_signo != SIGCHLD && !has_reached_command(signal, child, witness)) ::kill(child, signal.si_signo);
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (ended == child && !WIFSTOPPED(status)) {
        manager.relay(child);
        return status;
      }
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
