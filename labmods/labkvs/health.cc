#include "health.hpp"

#include <fmt/core.h>

#include <weir/stack_environment.hpp>

#include "recovery.hpp"

namespace weir::labkvs {
namespace {

std::string text_of(int64_t error) { return std::generic_category().message(static_cast<int>(-error)); }

}  // namespace

HealthMonitor::HealthMonitor(Executor& executor, Log& log) : executor_{executor}, log_{log} {
  timer_ = {[](void* self) { static_cast<HealthMonitor*>(self)->probe().then([](int64_t /*unused*/) {}); }, this};
  log_.on_failure = [this] { report(); };
  report();
}

void HealthMonitor::note_failed_read(uint64_t place, int64_t error) {
  if (error == -ECANCELED || error == -ESHUTDOWN || read_error_ != 0) return;
  unreadable_place_ = round_down(place, block_size);
  read_error_ = error;
  report();
}

void HealthMonitor::note_no_room(uint64_t growth) {
  if (std::exchange(refused_growth_, std::max<uint64_t>(growth, 1)) == 0) report();
}

void HealthMonitor::report() {
  if (is_stopping_) return;
  StackEnvironment& runtime = executor_.environment();
  const std::string cannot_write = fmt::format("labkvs cannot write to its device: {}", text_of(log_.error()));
  bool needs_probe = false;
  if (log_.error() != 0 && !log_.can_write_again()) {
    runtime.report_health(Health::failed,
                          fmt::format("{}; writes may be lost, so unmount it and run `weir fsck`", cannot_write));
  } else if (log_.error() != 0) {
    runtime.report_health(is_written_again_ ? Health::needs_restart : Health::failed, cannot_write);
    needs_probe = !is_written_again_;
  } else if (read_error_ != 0) {
    runtime.report_health(Health::failed, fmt::format("labkvs cannot read from its device: {}", text_of(read_error_)));
    needs_probe = true;
  } else {
    runtime.report_health(refused_growth_ != 0 ? Health::full : Health::good,
                          refused_growth_ != 0 ? "the store has no room left; delete something" : "");
    back_off_ = {};
  }
  if (!needs_probe || is_probing_ || timer_.place != Timer::unset) return;
  back_off_ = std::clamp<Duration>(2 * back_off_, 250ms, 2s);
  executor_.set(timer_, executor_.now() + back_off_);
}

Task<int64_t> HealthMonitor::probe() {
  is_probing_ = true;
  if (log_.error() != 0) {
    const int64_t error = co_await log_.write_again();
    is_written_again_ = error == 0;
  } else {
    const Blocks block{block_size};
    const int64_t error = co_await read_exactly(Next{executor_}, unreadable_place_, block.bytes());
    if (error == 0) read_error_ = 0;
  }
  is_probing_ = false;
  report();
  probe_ended_.wake_all();
  co_return 0;
}

Task<int64_t> HealthMonitor::stop() {
  is_stopping_ = true;
  executor_.clear(timer_);
  while (is_probing_) co_await probe_ended_.wait();
  // Clear the report. The next store to open makes its own.
  if (log_.error() == 0) executor_.environment().report_health(Health::good, "");
  co_return 0;
}

}  // namespace weir::labkvs
