#include "runtime/engine/engine.hpp"

#include <fmt/core.h>

#include <thread>

#include "guest/arch/cpu.hpp"
#include "guest/shared/futex.hpp"
#include "runtime/engine/stage_executor.hpp"

namespace weir {
namespace {

/// A module that keeps itself busy must not keep the lock for ever.
constexpr int most_steps = 1024;
/// The lock is held briefly, so spinning for it costs less than sleeping.
constexpr int lock_attempts = 200;
constexpr Duration put_off_timer_by = 1ms;

}  // namespace

void Engine::lock() {
  int attempts = 0;
  while (attempts < lock_attempts && !mutex_.try_lock()) {
    ++attempts;
    cpu::pause();
  }
  if (attempts == lock_attempts) mutex_.lock();
  pipeline_.refresh_time();
}

void Engine::unlock() {
  run();
  const Instant due_at = pipeline_.has_ready() ? Instant::min() : pipeline_.timers().next();
  if (due_at != due_at_.load(std::memory_order_relaxed)) due_at_ = due_at;
  if (const bool polls = polled_count_ > 0; polls != is_polling_.load(std::memory_order_relaxed)) is_polling_ = polls;

  // A client that is woken may take this core, so clients are woken after the mutex is released.
  std::array<const std::atomic<uint32_t>*, 16> sleepers;
  size_t sleeper_count = 0;
  for (RequestSource* source : pipeline_.answered()) {
    source->has_answers = false;
    const std::atomic<uint32_t>* sleeper = source->flush();
    if (sleeper == nullptr) continue;
    if (sleeper_count < sleepers.size()) {
      sleepers[sleeper_count++] = sleeper;
    } else {
      futex_wake(*sleeper);
    }
  }
  pipeline_.answered().clear();
  mutex_.unlock();
  // If a queue has been unmapped by now, its wake fails and does no harm.
  for (const auto* sleeper : std::span{sleepers}.first(sleeper_count)) futex_wake(*sleeper);
}

bool Engine::is_free_within(Duration timeout) {
  for (const Instant start = std::chrono::steady_clock::now(); !std::unique_lock{mutex_, std::try_to_lock};) {
    const Duration waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return false;
    if (waited > 50us) std::this_thread::sleep_for(waited / 8);
  }
  return true;
}

void Engine::run() {
  int steps = 0;
  do {
    for (; pipeline_.has_ready() && steps < most_steps; ++steps) {
      pipeline_.refresh_time();
      pipeline_.advance_first_ready();
    }
    if (pipeline_.timers().next() != Instant::max()) fire_timers();
    if (polled_count_ == 0) continue;
    for (const Stage& stage : pipeline_.stages()) {
      if (stage.executor->is_polled && !stage.service->poll()) set_polled(*stage.executor, false);
    }
  } while (pipeline_.has_ready() && steps < most_steps);
  if (steps > 0) busy_runs_.store(busy_runs_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void Engine::fire_timers() {
  pipeline_.refresh_time();
  const Instant now = pipeline_.now();
  Timers& timers = pipeline_.timers();
  for (int fired = 0; timers.next() <= now && fired < most_steps; ++fired) {
    Timer& timer = timers.first();
    if (timer.owner != nullptr && static_cast<StageExecutor*>(timer.owner)->index < first_awake_stage) {
      timers.set(timer, now + put_off_timer_by);
      continue;
    }
    timers.clear(timer);
    timer.fire(timer.argument);
  }
}

void Engine::set_polled(StageExecutor& executor, bool is_polled) {
  if (std::exchange(executor.is_polled, is_polled) != is_polled) is_polled ? ++polled_count_ : --polled_count_;
}

void Engine::forget(std::span<std::byte> buffers) {
  for (const Stage& stage : pipeline_.stages()) {
    if (stage.executor->is_started) stage.service->forget(buffers);
  }
}

bool Engine::poll() {
  const Instant due_at = due_at_.load(std::memory_order_relaxed);
  const bool is_due = due_at != Instant::max() && due_at <= clock_.now();
  if (!is_due && !is_polling_.load(std::memory_order_relaxed)) return false;
  const uint32_t busy_runs = busy_runs_.load(std::memory_order_relaxed);
  lock();
  unlock();
  return busy_runs != busy_runs_.load(std::memory_order_relaxed);
}

Instant Engine::prepare_to_sleep() {
  if (is_polling_) {
    const std::lock_guard lock{mutex_};
    for (const Stage& stage : pipeline_.stages()) {
      if (stage.executor->is_polled) pool_.watch(*this, stage.executor->descriptor);
    }
  }
  return due_at_;
}

/// The signal handler in library.cc records the abort against the module's library, as it does any other crash.
void StageExecutor::abort_for_foreign_request(const char* use) const {
  fmt::print(stderr,
             "weir: the module \"{}\" passed a Request of its own {}; it must pass the one that `submit` was given\n",
             engine_.pipeline().stages()[index].id, use);
  std::abort();
}

}  // namespace weir
