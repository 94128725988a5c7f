#include "runtime/engine/engine.hpp"

#include <thread>

#include "guest/arch/cpu.hpp"
#include "guest/shared/futex.hpp"
#include "runtime/engine/port.hpp"

namespace weir {
namespace {

/// A module that keeps itself busy must not keep a turn for ever.
constexpr int most_steps_a_turn = 1024;
/// Turns are short, so sleeping for one would cost more than it.
constexpr int lock_attempts = 200;
constexpr Duration frozen_timer_delay = 1ms;

constinit const Caller the_runtime{};

}  // namespace

Engine::~Engine() = default;

void Engine::lock() {
  int attempts = 0;
  while (attempts < lock_attempts && !mutex_.try_lock()) {
    ++attempts;
    cpu::pause();
  }
  if (attempts == lock_attempts) mutex_.lock();
  now_ = Instant::min();
}

bool Engine::is_free_within(Duration timeout) {
  for (const Instant start = std::chrono::steady_clock::now();;) {
    if (mutex_.try_lock()) {
      mutex_.unlock();
      return true;
    }
    const Duration waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return false;
    if (waited > 50us) std::this_thread::sleep_for(waited / 8);
  }
}

Instant Engine::now() {
  if (now_ == Instant::min()) now_ = clock_.now();
  return now_;
}

void Engine::end_turn(bool is_change) {
  if (is_change) resume();
  run();
  const Instant due_at = first_ready_ != nullptr ? Instant::min() : timers_.next();
  if (due_at != due_at_.load(std::memory_order_relaxed)) due_at_ = due_at;
  if (const bool polls = polling_count_ > 0; polls != is_polling_.load(std::memory_order_relaxed)) is_polling_ = polls;

  // A client that is woken may take this core, so that waits until the others can have their turns.
  std::array<const std::atomic<uint32_t>*, 16> sleepers;
  size_t sleeper_count = 0;
  for (Origin* origin : answered_) {
    origin->has_answers = false;
    const std::atomic<uint32_t>* sleeper = origin->flush();
    if (sleeper == nullptr) continue;
    if (sleeper_count < sleepers.size()) {
      sleepers[sleeper_count++] = sleeper;
    } else {
      futex_wake(*sleeper);
    }
  }
  answered_.clear();
  mutex_.unlock();
  // Should the queue have been unmapped by now, the kernel says so and nothing happens.
  for (const auto* sleeper : std::span{sleepers}.first(sleeper_count)) futex_wake(*sleeper);
  if (is_change) pool_.wake(*this);
}

void Engine::run() {
  int steps = 0;
  do {
    for (; first_ready_ != nullptr && steps < most_steps_a_turn; ++steps) {
      RequestState& job = *std::exchange(first_ready_, first_ready_->next);
      now_ = Instant::min();
      advance(job);
    }
    if (timers_.next() != Instant::max()) fire_timers();
    if (polling_count_ > 0) poll_drivers();
  } while (first_ready_ != nullptr && steps < most_steps_a_turn);
  if (steps > 0) steps_.store(steps_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void Engine::fire_timers() {
  now_ = Instant::min();
  const Instant time = now();
  for (int fired = 0; timers_.next() <= time && fired < most_steps_a_turn; ++fired) {
    Timer& timer = timers_.first();
    if (timer.owner != nullptr && static_cast<Port*>(timer.owner)->index < first_awake_) {
      timers_.set(timer, time + frozen_timer_delay);
      continue;
    }
    timers_.clear(timer);
    timer.fire(timer.argument);
  }
}

void Engine::poll_drivers() {
  for (const Stage& stage : stages_) {
    if (stage.port->is_polled && !stage.service->poll()) stage.port->stop_polling();
  }
}

bool Engine::tend() {
  const Instant due_at = due_at_.load(std::memory_order_relaxed);
  const bool is_due = due_at != Instant::max() && due_at <= clock_.now();
  if (!is_due && !is_polling_.load(std::memory_order_relaxed)) return false;
  const uint32_t steps = steps_.load(std::memory_order_relaxed);
  { const Turn turn{*this}; }
  return steps != steps_.load(std::memory_order_relaxed);
}

Instant Engine::prepare_to_sleep() {
  if (is_polling_) {
    const std::lock_guard lock{mutex_};
    for (const Stage& stage : stages_) {
      if (stage.port->is_polled) pool_.watch(*this, stage.port->descriptor);
    }
  }
  return due_at_;
}

RequestState& Engine::new_job() {
  if (free_ == nullptr) {
    free_ = &jobs_.emplace_back();
    free_->engine = this;
    free_->timer = {.fire = on_timer, .argument = free_};
  }
  RequestState& job = *std::exchange(free_, free_->next);
  static_cast<Progress&>(job) = {};
  ++active_;
  return job;
}

void Engine::make_ready(RequestState& job) {
  job.state = RequestState::State::ready;
  job.next = nullptr;
  (first_ready_ == nullptr ? first_ready_ : last_ready_->next) = &job;
  last_ready_ = &job;
}

void Engine::note_answer(Origin& origin) {
  if (!std::exchange(origin.has_answers, true)) answered_.push_back(&origin);
}

void Engine::compute(OffloadedWork& offload, Origin* origin) {
  ++active_;
  if (origin != nullptr) {
    origin->compute(offload);
  } else {
    pool_.lend(*this, offload);
  }
}

void Engine::end_offload(OffloadedWork& offload) {
  --active_;
  offload.then(offload.argument);
}

void Engine::forget(std::span<std::byte> buffers) {
  for (const Stage& stage : stages_) {
    if (stage.port->is_started) stage.service->forget(buffers);
  }
}

void Engine::Port::release(Request& request, Verdict verdict) {
  RequestState& job = static_cast<RequestState&>(request);
  job.verdict = verdict;
  job.has_verdict = true;
  engine_.make_ready(job);
}

void Engine::Port::send(const Request& request, const Sending& sending) {
  RequestState& job = engine_.new_job();
  static_cast<Request&>(job) = request;
  job.sending = sending;
  job.is_resumed = job.is_root = job.can_restart = false;
  job.caller = &the_runtime;
  job.due = job.total = {moves_data(job.op) ? job.size : 0_B, 1};
  job.is_expendable = sending.is_part;
  if (const auto* cause = static_cast<const RequestState*>(sending.cause)) {
    job.caller = cause->caller;
    job.channel = cause->channel;
    job.options_channel = cause->options_channel;
    job.origin = cause->origin;
    // So that a driver can use the pages that it has pinned.
    if (lies_within(job.data, cause->buffers)) job.buffers = cause->buffers;
    job.is_expendable = sending.is_part && cause->is_expendable;
    job.is_cancelled = job.is_expendable && cause->is_cancelled;
    job.is_expedited = cause->is_expedited;
  }
  ++engine_.sent_;
  job.is_cancelled = job.is_cancelled || engine_.cancelled_port_ == this;
  const ModuleIndex next = sending.next != no_module ? sending.next : engine_.stages_[index].next;
  if (next == no_module) {
    job.at = static_cast<uint8_t>(index);
    return release(job, done(-ENODEV));
  }
  job.at = static_cast<uint8_t>(next);
  engine_.make_ready(job);
}

}  // namespace weir
