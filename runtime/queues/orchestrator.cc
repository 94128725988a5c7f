#include "runtime/queues/orchestrator.hpp"

#include <sched.h>

#include <bit>
#include <cmath>

#include "base/messages.hpp"

namespace weir {
namespace {

constexpr Duration busy_interval = 20ms;
constexpr Duration idle_interval = 200ms;
/// A smaller load counts as zero, so that a decaying average reaches zero.
constexpr double least_load = 0.001;
/// A queue whose requests take a worker longer than this is heavy: it delays the worker's other queues.
constexpr Duration heavy_request_time = 50us;
/// Above this load a worker's queues wait for each other, so another worker is added.
constexpr double full_load = 0.8;
/// A queue is not moved for a smaller gain in balance than this.
constexpr double least_gain = 0.1;

uint32_t default_worker_count() {
  cpu_set_t cpus;
  const int count = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
  return static_cast<uint32_t>(std::clamp(count, 2, 8));
}

/// Averages the latest reading, (`ticks` - `seen`) / `elapsed`, into `load`.
void smooth(double& load, uint64_t& seen, uint64_t ticks, uint64_t elapsed) {
  const double share = static_cast<double>(ticks - std::exchange(seen, ticks)) / static_cast<double>(elapsed);
  load = (load + std::min(share, 1.0)) / 2;
  if (load < least_load && share == 0) load = 0;
}

double rounded(double load) { return std::round(load * 1000) / 1000; }

struct Group {
  std::vector<QueueLoad*> queues;
  double load = 0;
  uint32_t busy_queues = 0;

  [[nodiscard]] uint32_t workers_wanted() const {
    return std::clamp(static_cast<uint32_t>(std::ceil(load / full_load)), 1U, std::max(busy_queues, 1U));
  }
};

void spread(const Group& group, uint32_t first, uint32_t count) {
  std::vector<double> loads(count);
  const auto is_placed = [&](const QueueLoad& queue) { return queue.worker - first < count; };
  for (const QueueLoad* queue : group.queues) {
    if (is_placed(*queue)) loads[queue->worker - first] += queue->load;
  }
  for (QueueLoad* queue : group.queues) {
    const auto lightest = std::ranges::min_element(loads);
    if (is_placed(*queue)) {
      double& own = loads[queue->worker - first];
      if (queue->load == 0 || own - queue->load < *lightest + least_gain) continue;
      own -= queue->load;
    }
    *lightest += queue->load;
    queue->worker = first + static_cast<uint32_t>(lightest - loads.begin());
  }
}

}  // namespace

void assign(std::span<QueueLoad> queues, uint32_t worker_count) {
  Group light;
  Group heavy;
  for (QueueLoad& queue : queues) {
    Group& group = queue.is_heavy && worker_count > 1 ? heavy : light;
    group.queues.push_back(&queue);
    group.load += queue.load;
    group.busy_queues += queue.load > 0 ? 1 : 0;
  }
  for (Group* group : {&light, &heavy}) std::ranges::stable_sort(group->queues, std::greater{}, &QueueLoad::load);

  const uint32_t for_light = std::min(light.workers_wanted(), worker_count - (heavy.busy_queues > 0 ? 1 : 0));
  const uint32_t free_workers = worker_count - (light.queues.empty() ? 0 : for_light);
  const uint32_t for_heavy = std::clamp(free_workers, 1U, heavy.workers_wanted());
  spread(light, 0, for_light);
  spread(heavy, worker_count - for_heavy, for_heavy);
}

Orchestrator::Orchestrator(QueuedOptions options, Clock& clock, PeriodicTask periodic_task)
    : options_{std::move(options)},
      clock_{clock},
      periodic_task_{std::move(periodic_task)},
      words_{options_.most_futex_words} {
  if (options_.workers == 0) options_.workers = default_worker_count();
}

void Orchestrator::start_threads() {
  words_ = std::min(words_, FutexSet::capacity());
  for (auto index = static_cast<uint32_t>(workers_.size()); index < options_.workers; ++index) {
    workers_.push_back(std::make_unique<Worker>(index, *this, clock_, words_));
  }
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = false;
    for (const auto& worker : workers_) worker_loads_.push_back({.busy_ticks = worker->busy_ticks()});
  }
  blocking_.emplace(*this).start();
  descriptor_watcher_.emplace([this](uint64_t workers) { wake_workers(workers); });
  for (size_t index = 0; index < workers_.size(); ++index) {
    const std::vector<uint32_t>& cpus = options_.cpus;
    workers_[index]->start(cpus.empty() ? std::nullopt : std::optional{cpus[index % cpus.size()]});
  }
  thread_ = start_thread("weir-orchestra", [this] { run_periodically(); });
}

void Orchestrator::stop_threads() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
  }
  wake_up_.notify_all();
  if (thread_.joinable()) thread_.join();
  {
    const std::lock_guard lock{mutex_};
    watchers_.clear();
    worker_loads_.clear();
    queues_.clear();
  }
  for (const auto& worker : workers_) worker->stop();
  blocking_.reset();
  descriptor_watcher_.reset();
}

Result<> Orchestrator::add(std::shared_ptr<Engine> engine) {
  const std::lock_guard lock{engines_mutex_};
  try {
    if (engine_count_ == 0) start_threads();
  } catch (const std::system_error& error) {
    stop_threads();
    return fail("cannot start the workers: {}", error.code().message());
  }
  ++engine_count_;
  engine->pollers = 1;
  workers_.front()->post(std::move(engine));
  return {};
}

void Orchestrator::remove(Engine& engine) {
  if (periodic_task_) periodic_task_();
  wake(engine);
  const std::lock_guard lock{engines_mutex_};
  if (--engine_count_ == 0) stop_threads();
}

Result<> Orchestrator::add(const std::shared_ptr<Queue>& queue) {
  const std::lock_guard lock{mutex_};
  try {
    if (std::ranges::none_of(watchers_, [&](const auto& watcher) { return watcher->add(queue); })) {
      watchers_.push_back(std::make_unique<IdleQueueWatcher>(*this, std::max<size_t>(words_ - 1, 1)));
      watchers_.back()->add(queue);
    }
  } catch (const std::system_error& error) {
    return fail("cannot start a thread for the queue: {}", error.code().message());
  }
  const uint32_t worker = options_.policy == Policy::round_robin ? queues_added_++ % options_.workers : 0;
  queue->assigned_worker = worker;
  queues_.push_back({.queue = queue, .load = {.worker = worker}, .taken = queue->taken()});
  if (queues_.size() == 1) wake_up_.notify_all();
  wake(*queue);
  return {};
}

void Orchestrator::remove(const Queue& queue) {
  const std::lock_guard lock{mutex_};
  for (const auto& watcher : watchers_) watcher->remove(queue);
  std::erase_if(queues_, [&](const Measured& each) { return each.queue.get() == &queue; });
}

/// The worker that has the queue deactivates it before the new worker gets it.
void Orchestrator::move(Queue& queue, uint32_t worker) {
  if (queue.assigned_worker.exchange(worker) != worker && queue.is_active) workers_[queue.serving_worker]->wake();
}

void Orchestrator::wake(Queue& queue) {
  if (queue.is_active.exchange(true)) return workers_[queue.serving_worker]->wake();
  workers_[queue.assigned_worker]->post(queue.engine(), queue.shared_from_this());
}

void Orchestrator::wake_workers(uint64_t workers) {
  for (; workers != 0; workers &= workers - 1) workers_[static_cast<size_t>(std::countr_zero(workers))]->wake();
}

void Orchestrator::run_periodically() {
  Instant then = clock_.now();
  uint64_t ticks_then = cpu::ticks();
  bool is_busy = true;
  for (std::unique_lock lock{mutex_}; !is_stopping_;) {
    if (queues_.empty() && !is_busy) {
      wake_up_.wait(lock);
    } else {
      wake_up_.wait_for(lock, is_busy ? busy_interval : idle_interval);
    }
    const Instant now = clock_.now();
    const uint64_t ticks = cpu::ticks();
    is_busy = measure(now - std::exchange(then, now), std::max<uint64_t>(ticks - std::exchange(ticks_then, ticks), 1));
    if (is_busy && options_.policy == Policy::dynamic) rebalance();
    lock.unlock();
    if (periodic_task_) periodic_task_();
    lock.lock();
  }
}

/// True if there is any load.
bool Orchestrator::measure(Duration elapsed, uint64_t elapsed_ticks) {
  const double heavy_ticks = static_cast<double>(elapsed_ticks) * heavy_request_time / std::max(elapsed, 1ns);
  bool is_busy = false;
  for (Measured& each : queues_) {
    const uint64_t busy_ticks = each.queue->busy_ticks.load(std::memory_order_relaxed);
    const uint64_t taken = each.queue->taken();
    const uint64_t requests = taken - std::exchange(each.taken, taken);
    if (const auto spent = static_cast<double>(busy_ticks - each.busy_ticks); spent > 0) {
      // A worker that was preempted makes a light queue look heavy, but only for that one reading.
      const bool looks_heavy = spent / static_cast<double>(std::max<uint64_t>(requests, 1)) > heavy_ticks;
      if (std::exchange(each.looked_heavy, looks_heavy) == looks_heavy) each.load.is_heavy = looks_heavy;
    }
    smooth(each.load.load, each.busy_ticks, busy_ticks, elapsed_ticks);
    is_busy = is_busy || each.load.load > 0;
  }
  for (size_t index = 0; index < workers_.size(); ++index) {
    WorkerLoad& each = worker_loads_[index];
    smooth(each.load, each.busy_ticks, workers_[index]->busy_ticks(), elapsed_ticks);
    is_busy = is_busy || each.load > 0;
  }
  return is_busy;
}

void Orchestrator::rebalance() {
  std::vector<QueueLoad> loads;
  for (const Measured& each : queues_) loads.push_back(each.load);
  assign(loads, options_.workers);
  for (size_t index = 0; index < loads.size(); ++index) {
    queues_[index].load = loads[index];
    move(*queues_[index].queue, loads[index].worker);
  }
}

Value Orchestrator::statistics(const std::function<bool(const Queue&)>& is_shown) const {
  const std::lock_guard lock{mutex_};
  Value workers = Value::list();
  for (uint32_t index = 0; index < worker_loads_.size(); ++index) {
    Value queues = Value::list();
    bool is_parked = worker_loads_[index].load == 0;
    for (const Measured& each : queues_) {
      const Queue& queue = *each.queue;
      if (queue.assigned_worker != index) continue;
      is_parked = is_parked && !queue.is_active;
      if (!is_shown(queue)) continue;
      queues.items.push_back(Value::map({{"pid", queue.owner().pid},
                                         {"program", queue.owner().program},
                                         {"load", rounded(each.load.load)},
                                         {"is_heavy", each.load.is_heavy},
                                         {"messages", queue.taken()}}));
    }
    workers.items.push_back(Value::map(
        {{"id", index}, {"load", rounded(worker_loads_[index].load)}, {"is_parked", is_parked}, {"queues", queues}}));
  }
  return workers;
}

}  // namespace weir
