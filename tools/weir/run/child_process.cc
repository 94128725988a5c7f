#include "tools/weir/run/child_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/threads.hpp"
#include "tools/weir/run/signal_probes.hpp"
#include "tools/weir/service_manager.hpp"

namespace weir::cli {
namespace {

void raise_by_default(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  const ScopedSignalMask unblocked{SIG_UNBLOCK, signal_set({signal})};
}

/// Otherwise a reader would see the end of a pipe only when Weir ends, and not when the command closes it.
void close_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) ::close(stream);
  reserve_closed_streams();
}

bool is_stop(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

bool is_pending(int signal) {
  sigset_t pending;
  return ::sigpending(&pending) == 0 && sigismember(&pending, signal) == 1;
}

/// Takes the pending signals, and returns those that are meant for the command.
std::vector<ReceivedSignal> take_signals(const sigset_t& all) {
  constexpr size_t most_at_once = 1024;
  constexpr timespec no_time{};
  std::vector<ReceivedSignal> signals;
  for (siginfo_t signal{}; signals.size() < most_at_once && ::sigtimedwait(&all, &signal, &no_time) > 0;) {
    // A line of progress that nobody reads is no reason to end the command.
    if (signal.si_signo == SIGCHLD || (signal.si_signo == SIGPIPE && signal.si_pid == ::getpid())) continue;
    const auto is_same = [&](const ReceivedSignal& earlier) { return earlier.information.si_signo == signal.si_signo; };
    if (signal.si_signo >= SIGRTMIN || std::ranges::none_of(signals, is_same)) signals.push_back({signal});
  }
  return signals;
}

bool has_reached_command(const ReceivedSignal& signal, pid_t command) {
  // What the terminal sends has reached the whole process group, but a hang-up goes to the session's leader alone.
  if (signal.information.si_code == SI_KERNEL)
    return signal.information.si_signo != SIGHUP || ::getsid(0) != ::getpid();
  return signal.has_reached_group && (signal.has_reached_others || ::getpgid(command) == ::getpgrp());
}

void pass_on(std::span<const ReceivedSignal> signals, pid_t command) {
  for (const ReceivedSignal& signal : signals) {
    const int number = signal.information.si_signo;
    // A later SIGCONT cancels a stop, for the probes too.
    if (!has_reached_command(signal, command) && !(is_stop(number) && is_pending(SIGCONT))) ::kill(command, number);
  }
}

}  // namespace

Result<int> run_as_child(std::string_view interposer, const std::function<int()>& start,
                         const std::function<void()>& tick, Duration interval) {
  sigset_t all;
  sigfillset(&all);
  const sigset_t inherited_mask = mask_signals(SIG_BLOCK, all);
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
    mask_signals(SIG_SETMASK, inherited_mask);
    manager.prepare_command();
    ::_exit(start());
  }
  close_standard_streams();
  manager.close_activated_sockets();
  SignalProbes probe{interposer};

  Instant next_tick = std::chrono::steady_clock::now() + interval;
  for (bool is_stopping = false;;) {
    std::array<pollfd, 2> sources{{{signals.get(), POLLIN, 0}, {manager.descriptor(), POLLIN, 0}}};
    const Duration time_left = std::max<Duration>(next_tick - std::chrono::steady_clock::now(), 0s);
    const timespec timeout{time_left / 1s, (time_left % 1s).count()};
    if (::ppoll(sources.data(), sources.size(), tick ? &timeout : nullptr, nullptr) == 0) {
      tick();
      next_tick = std::chrono::steady_clock::now() + interval;
    }
    manager.relay(child);
    std::vector<ReceivedSignal> received = take_signals(all);
    for (const ReceivedSignal& signal : received) is_stopping = is_stopping || is_stop(signal.information.si_signo);
    probe.compare(received);
    pass_on(received, child);
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (ended == child && !WIFSTOPPED(status)) {
        manager.relay(child);
        return status;
      }
      // The shell must see the job stop. But if only the command was sent SIGSTOP, only the command will get SIGCONT.
      if (ended == child && (std::exchange(is_stopping, false) || WSTOPSIG(status) != SIGSTOP)) std::raise(SIGSTOP);
    }
  }
}

int exit_like(int wait_status) {
  constexpr int signalled = 128;
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  ::prctl(PR_SET_DUMPABLE, 0);
  raise_by_default(WTERMSIG(wait_status));
  return signalled + WTERMSIG(wait_status);
}

}  // namespace weir::cli
