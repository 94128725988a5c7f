// The work orchestrator: owns the workers, measures the queues, and decides which worker serves each.
#pragma once

#include "runtime/queues/options.hpp"
#include "runtime/queues/worker.hpp"

namespace weir {

struct QueueLoad {
  /// The share of one worker's time that the queue takes.
  double load = 0;
  bool is_heavy = false;
  uint32_t worker = 0;
};

/// The dynamic policy, a pure function. Light queues get the first workers and heavy queues the last, as few as each
/// load needs. A queue moves only if its worker serves the other kind, or if the move evens the load out.
void assign(std::span<QueueLoad> queues, uint32_t worker_count);

/// Its threads run only while it has an engine.
class Orchestrator final : public WorkerPool {
 public:
  /// Called several times a second, on the orchestrator's own thread.
  using PeriodicTask = std::function<void()>;

  Orchestrator(QueuedOptions options, Clock& clock, PeriodicTask periodic_task = {});
  ~Orchestrator() { stop_threads(); }

  Result<> add(std::shared_ptr<Engine> engine) override;
  void remove(Engine& engine) override;
  /// The queue's engine must have been added.
  Result<> add(const std::shared_ptr<Queue>& queue);
  void remove(const Queue& queue);
  /// Moves a queue now, as a rebalance would.
  void move(Queue& queue, uint32_t worker);

  /// `[{"id", "load", "is_parked", "queues": [{"pid", "program", "load", "is_heavy", "messages"}]}]`.
  [[nodiscard]] Value statistics(const std::function<bool(const Queue&)>& is_shown) const;
  [[nodiscard]] const QueuedOptions& options() const { return options_; }

  void wake(Engine& engine) override { wake_workers(engine.pollers); }
  void wake(Queue& queue) override;
  void watch(Engine& engine, int descriptor) override { descriptor_watcher_->watch(descriptor, engine.pollers); }
  void run_blocking(Engine& engine, OffloadedWork& offload) override { blocking_->run_blocking(engine, offload); }
  void pause(Duration waited) override { std::this_thread::sleep_for(waited < 20ms ? 20us : 2000us); }
  [[nodiscard]] Duration grant_deadline() const override { return options_.grant_deadline; }

 private:
  struct Measured {
    std::shared_ptr<Queue> queue;
    QueueLoad load{};
    uint64_t busy_ticks = 0;
    uint64_t taken = 0;
    bool looked_heavy = false;
  };
  struct WorkerLoad {
    double load = 0;
    uint64_t busy_ticks = 0;
  };

  void start_threads();
  void stop_threads();
  void wake_workers(uint64_t workers);
  void run_periodically();
  bool measure(Duration elapsed, uint64_t elapsed_ticks);
  void rebalance();

  QueuedOptions options_;
  Clock& clock_;
  PeriodicTask periodic_task_;
  size_t words_;
  /// Held to add or remove an engine, which may start or stop the threads.
  std::mutex engines_mutex_;
  size_t engine_count_ = 0;
  /// The Worker objects outlast their threads, so that a late wake-up is harmless.
  std::vector<std::unique_ptr<Worker>> workers_;
  std::optional<BlockingPool> blocking_;
  std::optional<DescriptorWatcher> descriptor_watcher_;

  mutable std::mutex mutex_;
  std::condition_variable wake_up_;
  std::vector<Measured> queues_;
  std::vector<WorkerLoad> worker_loads_;
  std::vector<std::unique_ptr<IdleQueueWatcher>> watchers_;
  uint32_t queues_added_ = 0;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace weir
