// A thread that polls its hot queues and tends their engines, and sleeps when none has anything for it.
#pragma once

#include <thread>

#include "guest/shared/spin.hpp"
#include "runtime/queues/core_migrator.hpp"
#include "runtime/queues/futex_set.hpp"
#include "runtime/queues/queue.hpp"

namespace weir {

class Worker {
 public:
  /// `words` is how many it may sleep on at once.
  Worker(uint32_t index, WorkerPool& pool, Clock& clock, size_t words)
      : index_{index}, pool_{pool}, clock_{clock}, words_{words} {}

  /// Throws if it cannot.
  void start(std::optional<uint32_t> cpu);
  void stop();

  // From any thread.

  /// Hands it a queue that has just been made hot.
  void post(std::shared_ptr<Queue> queue);
  void post(std::shared_ptr<Engine> engine);
  void wake();
  [[nodiscard]] uint64_t busy_ticks() const { return busy_ticks_.load(std::memory_order_relaxed); }

 private:
  struct Hot {
    std::shared_ptr<Queue> queue;
    uint64_t served_at;
  };

  void run();
  bool work();
  void read_mail();
  void tend(const std::shared_ptr<Engine>& engine);
  void tidy();
  void cool(Queue& queue);
  void sleep();
  void note_busy(uint64_t ticks) { busy_ticks_.store(busy_ticks() + ticks, std::memory_order_relaxed); }

  const uint32_t index_;
  WorkerPool& pool_;
  Clock& clock_;
  const size_t words_;
  std::vector<Hot> hot_;
  std::vector<std::shared_ptr<Engine>> engines_;
  FutexSet bells_;
  Spin spin_;
  CoreMigrator migrator_;
  uint64_t tidied_at_ = 0;
  std::atomic<uint64_t> busy_ticks_ = 0;

  alignas(64) std::atomic<uint32_t> signal_ = 0;
  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_mail_ = false;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Queue>> posted_queues_;
  std::vector<std::shared_ptr<Engine>> posted_engines_;
  std::thread thread_;
};

}  // namespace weir
