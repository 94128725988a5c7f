#include "woken_waits.hpp"

#include <sys/ptrace.h>
#include <sys/user.h>

#include "guest/door/stop_signals.hpp"
#include "guest/shared/machine_clock.hpp"
#include "task.hpp"

namespace weir::supervisor {
namespace {

/// The kernel's ERESTARTNOHAND: the call still fails with EINTR if another signal's handler runs.
constexpr long restart_unless_handled = 514;

struct Wait {
  long number;
  /// Null if the call has no timeout.
  unsigned long long user_regs_struct::*timeout;
  bool is_in_milliseconds;
  long result_of_timeout;
};

constexpr auto waits = std::to_array<Wait>({{SYS_epoll_wait, &user_regs_struct::r10, true, 0},
                                            {SYS_epoll_pwait, &user_regs_struct::r10, true, 0},
                                            {SYS_epoll_pwait2, &user_regs_struct::r10, false, 0},
                                            {SYS_io_getevents, &user_regs_struct::r8, false, 0},
                                            {SYS_rt_sigtimedwait, &user_regs_struct::rdx, false, -EAGAIN},
                                            {SYS_semtimedop, &user_regs_struct::r10, false, -EAGAIN},
                                            {SYS_semop, nullptr, false, 0}});

bool has_timed_out(const Wait& wait, const user_regs_struct& registers, Task& task, Duration waited) {
  if (wait.timeout == nullptr) return false;
  const uint64_t argument = registers.*wait.timeout;
  if (wait.is_in_milliseconds) return static_cast<int>(argument) >= 0 && waited / 1ms >= static_cast<int>(argument);
  const std::optional<timespec> timeout = argument != 0 ? task.read<timespec>(argument) : std::nullopt;
  return timeout && std::pair{waited / 1s, (waited % 1s).count()} >= std::pair{timeout->tv_sec, timeout->tv_nsec};
}

}  // namespace

void WokenWaits::restart_if_ignored(pid_t thread, int signal) {
  user_regs_struct registers{};
  if (system_call(SYS_ptrace, PTRACE_GETREGS, thread, 0, &registers) != 0 ||
      static_cast<int64_t>(registers.rax) != -EINTR) {
    return;
  }
  const auto* wait = std::ranges::find(waits, static_cast<long>(registers.orig_rax), &Wait::number);
  if (wait == waits.end()) return;
  Task task{thread};
  task.look_in_silence();
  const SignalState signals = task.signals();
  if ((signals.ignored & signal_bit(signal)) == 0) return forget(thread);

  // It is still the same call if the thread has since slept only in that, and for this stop.
  const Instant now = machine_clock().now();
  Restart& last = restarts_.try_emplace(thread, Restart{now, signals.sleeps}).first->second;
  if (signals.sleeps > last.sleeps + 2) last.first_at = now;
  last.sleeps = signals.sleeps;
  const bool is_over = has_timed_out(*wait, registers, task, now - last.first_at);
  system_call(SYS_ptrace, PTRACE_POKEUSER, thread, offsetof(user_regs_struct, rax),
              is_over ? wait->result_of_timeout : -restart_unless_handled);
  if (is_over) forget(thread);
}

}  // namespace weir::supervisor
