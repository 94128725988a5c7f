#include "alarm.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <ctime>

#include "guest/arch/system_call.hpp"

namespace weir::supervisor {
namespace {

thread_local volatile sig_atomic_t has_alarm_rung = 0;

}  // namespace

Alarm::Alarm() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { has_alarm_rung = 1; };
  ::sigaction(SIGALRM, &action, nullptr);
  const uint64_t only_alarm = 1ULL << (SIGALRM - 1);
  system_call(SYS_rt_sigprocmask, SIG_UNBLOCK, &only_alarm, nullptr, sizeof only_alarm);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGALRM;
  event._sigev_un._tid = static_cast<pid_t>(system_call(SYS_gettid));
  constexpr itimerspec often{{0, 25'000'000}, {0, 25'000'000}};
  if (system_call(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer_) == 0) {
    system_call(SYS_timer_settime, timer_, 0, &often, nullptr);
  }
}

Alarm::~Alarm() { system_call(SYS_timer_delete, timer_); }

bool Alarm::has_rung() { return has_alarm_rung != 0; }

void Alarm::reset() { has_alarm_rung = 0; }

}  // namespace weir::supervisor
