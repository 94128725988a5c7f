#include "runtime/queues/worker.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>

#include "guest/shared/futex.hpp"
#include "runtime/queues/threads.hpp"

namespace weir {
namespace {

/// About 20 ms, and 1 ms.
constexpr uint64_t cooling_ticks = 50'000'000;
constexpr uint64_t tidying_ticks = 2'500'000;
/// About 500 µs. A device tends to finish its requests together, and stands idle while the worker wakes.
constexpr uint64_t device_ticks = 1'250'000;
/// A sleep runs over by about this much, so the last stretch before a timer is spun.
constexpr Duration wake_up_time = 60us;

}  // namespace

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
  hot_.clear();
  engines_.clear();
  const std::lock_guard lock{mutex_};
  posted_queues_.clear();
  posted_engines_.clear();
}

void Worker::post(std::shared_ptr<Queue> queue) {
  {
    const std::lock_guard lock{mutex_};
    posted_queues_.push_back(std::move(queue));
    has_mail_ = true;
  }
  wake();
}

void Worker::post(std::shared_ptr<Engine> engine) {
  {
    const std::lock_guard lock{mutex_};
    posted_engines_.push_back(std::move(engine));
    has_mail_ = true;
  }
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

/// One look at everything. True if there was something to do.
bool Worker::work() {
  if (has_mail_.load(std::memory_order_relaxed)) read_mail();
  uint64_t now = 0;
  for (auto& [queue, served_at] : hot_) {
    if (!queue->has_work()) continue;
    const uint64_t start = now != 0 ? now : cpu::ticks();
    queue->serve();
    served_at = now = cpu::ticks();
    queue->busy_ticks.store(queue->busy_ticks.load(std::memory_order_relaxed) + now - start, std::memory_order_relaxed);
    note_busy(now - start);
  }
  for (const std::shared_ptr<Engine>& engine : engines_) {
    if (!engine->needs_tending()) continue;
    const uint64_t start = cpu::ticks();
    if (!engine->tend()) continue;
    now = cpu::ticks();
    note_busy(now - start);
  }
  if (now != 0 && now - tidied_at_ > tidying_ticks) tidy();
  return now != 0;
}

void Worker::read_mail() {
  const std::lock_guard lock{mutex_};
  has_mail_ = false;
  for (const std::shared_ptr<Engine>& engine : posted_engines_) tend(engine);
  for (std::shared_ptr<Queue>& queue : posted_queues_) {
    queue->serving_worker = index_;
    queue->header().listener.exchange(doorbell::nobody);
    tend(queue->engine());
    hot_.push_back({std::move(queue), cpu::ticks()});
  }
  posted_engines_.clear();
  posted_queues_.clear();
}

void Worker::tend(const std::shared_ptr<Engine>& engine) {
  if (std::ranges::count(engines_, engine) > 0) return;
  engine->tenders |= uint64_t{1} << index_;
  engines_.push_back(engine);
}

/// Lets go of queues that are idle or assigned elsewhere, and of engines that others tend.
void Worker::tidy() {
  tidied_at_ = cpu::ticks();
  std::erase_if(hot_, [&](const Hot& hot) {
    Queue& queue = *hot.queue;
    const bool stays = queue.is_open() && queue.assigned_worker == index_ && tidied_at_ - hot.served_at < cooling_ticks;
    if (!stays) cool(queue);
    return !stays;
  });
  std::erase_if(engines_, [&](const std::shared_ptr<Engine>& engine) {
    if (engine->is_stopped()) return true;
    if (std::ranges::any_of(hot_, [&](const Hot& hot) { return hot.queue->engine() == engine; })) return false;
    const uint64_t others = ~(uint64_t{1} << index_);
    for (uint64_t tenders = engine->tenders; (tenders & others) != 0;) {
      if (!engine->tenders.compare_exchange_weak(tenders, tenders & others)) continue;
      pool_.wake(*engine);
      return true;
    }
    return false;
  });
}

/// A idle queue watcher that heard the bell while the queue was still hot did nothing, so the queue is looked at once
/// more.
void Worker::cool(Queue& queue) {
  queue.header().listener.exchange(doorbell::watcher);
  queue.is_hot.exchange(false);
  if (queue.has_work() || (queue.is_open() && queue.header().listener != doorbell::watcher)) pool_.wake(queue);
}

void Worker::sleep() {
  // Whoever has something for this worker changes the signal afterwards, so it is read first.
  const uint32_t signal = signal_;
  if (has_mail_ || is_stopping_) return;
  tidy();
  if (hot_.size() >= words_) {
    std::ranges::sort(hot_, std::greater{}, &Hot::served_at);
    for (; hot_.size() >= words_; hot_.pop_back()) cool(*hot_.back().queue);
  }

  Instant until = Instant::max();
  for (const std::shared_ptr<Engine>& engine : engines_) until = std::min(until, engine->prepare_to_sleep());
  const Instant now = clock_.now();
  if (until <= now + wake_up_time) return;
  Duration time = until - now - wake_up_time;
  // To cool them, and to let go of those that have closed.
  if (!hot_.empty()) time = std::min<Duration>(time, 50ms);

  bells_.clear();
  bells_.add(signal_, signal);
  bool has_work = false;
  for (const Hot& hot : hot_) {
    std::atomic<uint32_t>& listener = hot.queue->header().listener;
    listener.exchange(doorbell::thread);
    bells_.add(listener, doorbell::thread);
    has_work = has_work || hot.queue->has_work();
  }
  is_asleep_ = true;
  if (!has_work && signal_ == signal) bells_.wait(time);
  is_asleep_ = false;
  for (const Hot& hot : hot_) {
    QueueHeader& header = hot.queue->header();
    const bool has_rung = header.listener.exchange(doorbell::nobody) == doorbell::nobody;
    // Among several busy clients, another core is no better.
    if (has_rung && hot_.size() == 1) migrator_.note_wake_from(header.waking_cpu.load(std::memory_order_relaxed) - 1);
  }
}

}  // namespace weir
