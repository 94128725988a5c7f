// The work orchestrator: owns the workers, measures the queues, and decides who serves which.
#pragma once

#include <weir/value.hpp>

#include "runtime/queues/options.hpp"
#include "runtime/queues/threads.hpp"
#include "runtime/queues/worker.hpp"

namespace weir {

/// It has threads only while it has an engine.
class Orchestrator final : public WorkerPool {
 public:
  /// Is called several times a second, on the orchestrator's own thread.
  using Chore = std::function<void()>;

  Orchestrator(QueuedOptions options, Clock& clock, Chore chore = {});
  ~Orchestrator();

  Result<> add(std::shared_ptr<Engine> engine) override;
  void remove(Engine& engine) override;
  /// Its engine has been added.
  Result<> add(const std::shared_ptr<Queue>& queue);
  void remove(const Queue& queue);
  /// Moves a queue now, as a rebalance would.
  void move(Queue& queue, uint32_t worker);

  /// `[{"id", "load", "is_parked", "queues": [{"pid", "program", "load", "is_heavy", "messages"}]}]`.
  [[nodiscard]] Value statistics(const std::function<bool(const Queue&)>& is_shown) const;
  [[nodiscard]] const QueuedOptions& options() const { return options_; }

  void wake(Engine& engine) override { wake_workers(engine.tenders); }
  void wake(Queue& queue) override;
  void watch(Engine& engine, int descriptor) override { watch_->watch(descriptor, engine.tenders); }
  void lend(Engine& engine, OffloadedWork& offload) override { lent_->lend(engine, offload); }
  void pause() override;
  void long_pause() override;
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
  void keep_house();
  bool measure(Duration elapsed, uint64_t elapsed_ticks);
  void rebalance();

  QueuedOptions options_;
  Clock& clock_;
  Chore chore_;
  size_t words_;
  /// For adding and removing engines, and so for starting and stopping the threads.
  std::mutex engines_mutex_;
  size_t engine_count_ = 0;
  /// They outlast their threads, so that a late wake-up is harmless.
  std::vector<std::unique_ptr<Worker>> workers_;
  std::optional<LentThreads> lent_;
  std::optional<DescriptorWatch> watch_;

  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Measured> queues_;
  std::vector<WorkerLoad> worker_loads_;
  std::vector<std::unique_ptr<IdleQueueWatcher>> watchers_;
  uint32_t queues_added_ = 0;
  bool is_stopping_ = false;
  std::thread housekeeper_;
};

}  // namespace weir
