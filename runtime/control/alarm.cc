#include "runtime/control/alarm.hpp"

#include <sys/timerfd.h>

#include <cerrno>

namespace weir::control {

Alarm::Alarm()
    : steady_{::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)},
      wall_{::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK)} {}

void Alarm::set(const Due& due) {
  if (due.steady != set_for_.steady) {
    // Relative, since this process's monotonic clock may be offset from the machine's.
    const Duration left =
        due.steady == Instant::max() ? 0s : std::max<Duration>(1ns, due.steady - Moment::now().steady);
    const itimerspec time{.it_interval = {}, .it_value = {left / 1s, (left % 1s).count()}};
    ::timerfd_settime(steady_.get(), 0, &time, nullptr);
  }
  if (due.wall != set_for_.wall) {
    const itimerspec time{.it_interval = {}, .it_value = {due.wall == never ? 0 : due.wall, 0}};
    ::timerfd_settime(wall_.get(), due.wall == never ? 0 : TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &time, nullptr);
  }
  set_for_ = due;
}

bool Alarm::acknowledge() {
  uint64_t count = 0;
  if (::read(steady_.get(), &count, sizeof count) > 0) set_for_.steady = Instant::max();
  const bool has_rung = ::read(wall_.get(), &count, sizeof count) > 0;
  const bool was_set = !has_rung && errno == ECANCELED;
  if (has_rung || was_set) set_for_.wall = -1;
  return was_set;
}

}  // namespace weir::control
