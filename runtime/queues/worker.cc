#include "runtime/queues/worker.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include "guest/shared/futex.hpp"

namespace weir {
namespace {

/// A queue is deactivated after about 20 ms without work. That is checked about once a millisecond.
constexpr uint64_t idle_ticks = 50'000'000;
constexpr uint64_t prune_ticks = 2'500'000;
/// Spin for about 500 µs for a device: it often finishes its requests together, and is idle while the worker wakes.
constexpr uint64_t device_ticks = 1'250'000;
/// A sleep overruns by about this much, so the worker spins for the last stretch before a timer.
constexpr Duration wake_up_time = 60us;

/// A client that pauses for longer than this, about 300 µs, is best served on its own core.
constexpr uint64_t longest_gap = 750'000;
constexpr uint32_t wakes_before_move = 8;
/// The time between moves, from about 1 ms to 1 s. It grows while moves do not last, as when no core is free.
constexpr uint64_t shortest_pause = 2'500'000;
constexpr uint64_t longest_pause = 2'500'000'000;

void leave(uint32_t cpu) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (::sched_setaffinity(0, sizeof others, &others) == 0) ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

void CoreMigrator::note_wake_from(uint32_t cpu) {
  const uint64_t now = cpu::ticks();
  const bool is_tight = now - std::exchange(woken_at_, now) < longest_gap;
  wakes_ = is_tight && static_cast<int>(cpu) == ::sched_getcpu() ? wakes_ + 1 : 0;
  if (wakes_ < wakes_before_move || now - moved_at_ < pause_) return;
  const bool has_lasted = now - moved_at_ > pause_ + 2 * shortest_pause;
  pause_ = has_lasted ? shortest_pause : std::clamp(2 * pause_, shortest_pause, longest_pause);
  moved_at_ = now;
  wakes_ = 0;
  leave(cpu);
}

void Worker::start(std::optional<uint32_t> cpu) {
  is_stopping_ = false;
  thread_ = start_thread("weir-worker", [this, cpu] {
    ::prctl(PR_SET_TIMERSLACK, 1);
    if (cpu) {
      cpu_set_t cpus;
      CPU_ZERO(&cpus);
      CPU_SET(*cpu, &cpus);
      ::sched_setaffinity(0, sizeof cpus, &cpus);
    }
    run();
  });
}

void Worker::stop() {
  is_stopping_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
  active_.clear();
  engines_.clear();
  posted_.exchange({});
}

void Worker::post(std::shared_ptr<Engine> engine, std::shared_ptr<Queue> queue) {
  posted_.with([&](auto& posted) { posted.emplace_back(std::move(engine), std::move(queue)); });
  has_posted_ = true;
  wake();
}

void Worker::wake() {
  ++signal_;
  if (is_asleep_) futex_wake(signal_);
}

void Worker::run() {
  while (!is_stopping_.load(std::memory_order_relaxed)) {
    if (work()) continue;
    const bool awaits_device = std::ranges::any_of(engines_, &Engine::is_polling);
    if (!spin_.until([this] { return work(); }, awaits_device ? device_ticks : Spin::usual_ticks)) sleep();
  }
}

/// Polls each queue and engine once. Returns true if there was any work.
bool Worker::work() {
  if (has_posted_.load(std::memory_order_relaxed)) take_posted();
  uint64_t now = 0;
  for (auto& [queue, served_at] : active_) {
    if (!queue->has_work()) continue;
    const uint64_t start = now != 0 ? now : cpu::ticks();
    queue->serve();
    served_at = now = cpu::ticks();
    queue->busy_ticks.store(queue->busy_ticks.load(std::memory_order_relaxed) + now - start, std::memory_order_relaxed);
    note_busy(now - start);
  }
  for (const std::shared_ptr<Engine>& engine : engines_) {
    if (!engine->needs_poll()) continue;
    const uint64_t start = cpu::ticks();
    if (!engine->poll()) continue;
    now = cpu::ticks();
    note_busy(now - start);
  }
  if (now != 0 && now - pruned_at_ > prune_ticks) prune();
  return now != 0;
}

void Worker::take_posted() {
  has_posted_ = false;
  posted_.with([this](auto& posted) {
    for (auto& [engine, queue] : posted) {
      if (std::ranges::count(engines_, engine) == 0) {
        engine->pollers |= uint64_t{1} << index_;
        engines_.push_back(engine);
      }
      if (!queue) continue;
      queue->serving_worker = index_;
      queue->header().listener.exchange(doorbell::nobody);
      active_.push_back({std::move(queue), cpu::ticks()});
    }
    posted.clear();
  });
}

/// Drops the queues that are idle or assigned elsewhere, and the engines that other workers poll.
void Worker::prune() {
  pruned_at_ = cpu::ticks();
  std::erase_if(active_, [&](const ActiveQueue& each) {
    Queue& queue = *each.queue;
    const bool stays = queue.is_open() && queue.assigned_worker == index_ && pruned_at_ - each.served_at < idle_ticks;
    if (!stays) deactivate(queue);
    return !stays;
  });
  std::erase_if(engines_, [&](const std::shared_ptr<Engine>& engine) {
    if (engine->is_stopped()) return true;
    if (std::ranges::any_of(active_, [&](const ActiveQueue& each) { return each.queue->engine() == engine; }))
      return false;
    const uint64_t others = ~(uint64_t{1} << index_);
    for (uint64_t pollers = engine->pollers; (pollers & others) != 0;) {
      if (!engine->pollers.compare_exchange_weak(pollers, pollers & others)) continue;
      pool_.wake(*engine);
      return true;
    }
    return false;
  });
}

/// An IdleQueueWatcher ignores the doorbell of an active queue, so the queue is checked once more afterwards.
void Worker::deactivate(Queue& queue) {
  queue.header().listener.exchange(doorbell::watcher);
  queue.is_active.exchange(false);
  if (queue.has_work() || (queue.is_open() && queue.header().listener != doorbell::watcher)) pool_.wake(queue);
}

void Worker::sleep() {
  // A thread that leaves work for this worker changes `signal_` afterwards, so `signal_` is read first.
  const uint32_t signal = signal_;
  if (has_posted_ || is_stopping_) return;
  prune();
  if (active_.size() >= words_) {
    std::ranges::sort(active_, std::greater{}, &ActiveQueue::served_at);
    for (; active_.size() >= words_; active_.pop_back()) deactivate(*active_.back().queue);
  }

  Instant until = Instant::max();
  for (const std::shared_ptr<Engine>& engine : engines_) until = std::min(until, engine->prepare_to_sleep());
  const Instant now = clock_.now();
  if (until <= now + wake_up_time) return;
  Duration time = until - now - wake_up_time;
  // Wake in time to deactivate the queues that are idle or closed.
  if (!active_.empty()) time = std::min<Duration>(time, 50ms);

  futexes_.clear();
  futexes_.add(signal_, signal);
  bool has_work = false;
  for (const ActiveQueue& each : active_) {
    std::atomic<uint32_t>& listener = each.queue->header().listener;
    listener.exchange(doorbell::thread);
    futexes_.add(listener, doorbell::thread);
    has_work = has_work || each.queue->has_work();
  }
  is_asleep_ = true;
  if (!has_work && signal_ == signal) futexes_.wait(time);
  is_asleep_ = false;
  for (const ActiveQueue& each : active_) {
    QueueHeader& header = each.queue->header();
    const bool has_rung = header.listener.exchange(doorbell::nobody) == doorbell::nobody;
    // With several busy clients, another core would be no better.
    if (has_rung && active_.size() == 1)
      migrator_.note_wake_from(header.waking_cpu.load(std::memory_order_relaxed) - 1);
  }
}

}  // namespace weir
