// A thread that polls its active queues and their engines, and sleeps when they have no work.
#pragma once

#include "guest/shared/spin.hpp"
#include "runtime/queues/threads.hpp"

namespace weir {

/// Moves a worker off the core of a client that keeps waking it.
/// The kernel often wakes a thread on its waker's core, above all in a virtual machine. The two threads then alternate
/// on that core, at ten times the cost, and never look busy enough for the kernel to separate them.
class CoreMigrator {
 public:
  /// The worker's own thread calls this each time that a client on `cpu` has woken it.
  void note_wake_from(uint32_t cpu);

 private:
  uint32_t wakes_ = 0;
  uint64_t woken_at_ = 0;
  uint64_t moved_at_ = 0;
  uint64_t pause_ = 0;
};

class Worker {
 public:
  /// `words` is how many futexes it may sleep on at once.
  Worker(uint32_t index, WorkerPool& pool, Clock& clock, size_t words)
      : index_{index}, pool_{pool}, clock_{clock}, words_{words} {}

  /// Throws if the thread cannot be started.
  void start(std::optional<uint32_t> cpu);
  void stop();

  // From any thread.

  /// Hands the worker an engine to poll, and optionally a queue of that engine that has just been made active.
  void post(std::shared_ptr<Engine> engine, std::shared_ptr<Queue> queue = {});
  void wake();
  [[nodiscard]] uint64_t busy_ticks() const { return busy_ticks_.load(std::memory_order_relaxed); }

 private:
  struct ActiveQueue {
    std::shared_ptr<Queue> queue;
    uint64_t served_at;
  };

  void run();
  bool work();
  void take_posted();
  void prune();
  void deactivate(Queue& queue);
  void sleep();
  void note_busy(uint64_t ticks) { busy_ticks_.store(busy_ticks() + ticks, std::memory_order_relaxed); }

  const uint32_t index_;
  WorkerPool& pool_;
  Clock& clock_;
  const size_t words_;
  std::vector<ActiveQueue> active_;
  std::vector<std::shared_ptr<Engine>> engines_;
  FutexSet futexes_;
  Spin spin_;
  CoreMigrator migrator_;
  uint64_t pruned_at_ = 0;
  std::atomic<uint64_t> busy_ticks_ = 0;

  alignas(64) std::atomic<uint32_t> signal_ = 0;
  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_posted_ = false;
  Synchronized<std::vector<std::pair<std::shared_ptr<Engine>, std::shared_ptr<Queue>>>> posted_;
  std::thread thread_;
};

}  // namespace weir
