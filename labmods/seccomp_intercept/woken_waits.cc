#include "woken_waits.hpp"

#include "guest/arch/traced_call.hpp"
#include "guest/door/stop_signals.hpp"
#include "guest/shared/machine_clock.hpp"
#include "task.hpp"

namespace weir::supervisor {
namespace {

/// The kernel's ERESTARTNOHAND: the call still fails with EINTR if another signal's handler runs.
constexpr long restart_unless_handled = 514;

struct Wait {
  long number;
  /// The index of its timeout among the arguments, or -1.
  int timeout;
  bool is_in_milliseconds;
  long result_of_timeout;
};

constexpr auto waits = std::to_array<Wait>({{legacy_call::epoll_wait, 3, true, 0},
                                            {SYS_epoll_pwait, 3, true, 0},
                                            {SYS_epoll_pwait2, 3, false, 0},
                                            {SYS_io_getevents, 4, false, 0},
                                            {SYS_rt_sigtimedwait, 2, false, -EAGAIN},
                                            {SYS_semtimedop, 3, false, -EAGAIN},
                                            {SYS_semop, -1, false, 0}});

bool has_timed_out(const Wait& wait, const TracedCall& call, Task& task, Duration waited) {
  if (wait.timeout < 0) return false;
  const uint64_t argument = call.arguments[wait.timeout];
  if (wait.is_in_milliseconds) return static_cast<int>(argument) >= 0 && waited / 1ms >= static_cast<int>(argument);
  const std::optional<timespec> timeout = argument != 0 ? task.read<timespec>(argument) : std::nullopt;
  return timeout && std::pair{waited / 1s, (waited % 1s).count()} >= std::pair{timeout->tv_sec, timeout->tv_nsec};
}

}  // namespace

void WokenWaits::restart_if_ignored(pid_t thread, int signal) {
  const std::optional<TracedCall> call = TracedCall::of(thread);
  if (!call || call->result != -EINTR) return;
  const auto* wait = std::ranges::find(waits, call->number, &Wait::number);
  if (wait == waits.end()) return;
  Task task{thread};
  task.inspect_quietly();
  const SignalState signals = task.signals();
  if ((signals.ignored & signal_bit(signal)) == 0) return forget(thread);

  // It is still the same call if the thread has slept only twice since: in that call, and for this stop.
  const Instant now = machine_clock().now();
  Restart& last = restarts_.try_emplace(thread, Restart{now, signals.sleeps}).first->second;
  if (signals.sleeps > last.sleeps + 2) last.first_at = now;
  last.sleeps = signals.sleeps;
  const bool is_over = has_timed_out(*wait, *call, task, now - last.first_at);
  TracedCall::set_result(thread, is_over ? wait->result_of_timeout : -restart_unless_handled);
  if (is_over) forget(thread);
}

}  // namespace weir::supervisor
