// The threads that work beside the workers.
#pragma once

#include <condition_variable>
#include <thread>

#include "base/descriptor.hpp"
#include "base/threads.hpp"
#include "runtime/queues/queue.hpp"

namespace weir {

/// Sleeps on the bells of cold queues, so that idle clients cost the workers nothing.
class IdleQueueWatcher {
 public:
  /// It watches up to `room` queues, for which it needs as many words and one more, unless `room` is 1.
  IdleQueueWatcher(WorkerPool& pool, size_t room);
  ~IdleQueueWatcher();

  /// False if it has no room.
  bool add(const std::shared_ptr<Queue>& queue);
  void remove(const Queue& queue);

 private:
  struct Watched {
    std::shared_ptr<Queue> queue;
    uint32_t seen;
  };

  void run();
  void interrupt();

  WorkerPool& pool_;
  size_t room_;
  std::mutex mutex_;
  std::vector<Watched> watched_;
  bool is_stopping_ = false;
  std::atomic<uint32_t> changes_ = 0;
  std::thread thread_;
};

/// Threads for offloaded work that block, made as they are needed.
class LentThreads {
 public:
  explicit LentThreads(WorkerPool& pool) : pool_{pool} {}
  ~LentThreads();

  /// Starts the first, so that `lend` cannot fail.
  void start();
  void lend(Engine& engine, OffloadedWork& offload);

 private:
  void run();

  WorkerPool& pool_;
  std::mutex mutex_;
  std::condition_variable has_offload_;
  std::deque<std::pair<std::shared_ptr<Engine>, OffloadedWork*>> offloads_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool is_stopping_ = false;
};

/// Waits for drivers' descriptors, which a worker that sleeps on futexes cannot.
class DescriptorWatch {
 public:
  /// `wake` is given the workers of each `watch` whose descriptor has become readable.
  explicit DescriptorWatch(std::function<void(uint64_t workers)> wake);
  ~DescriptorWatch();

  void watch(int descriptor, uint64_t workers) const;

 private:
  Descriptor epoll_;
  Descriptor stop_;
  std::thread thread_;
};

}  // namespace weir
