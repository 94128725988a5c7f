// The threads that work beside the workers, and how they sleep.
#pragma once

#include <condition_variable>
#include <thread>

#include "base/descriptor.hpp"
#include "base/threads.hpp"
#include "runtime/queues/queue.hpp"

namespace weir {

/// Sleeps on several futexes at once.
/// Each client has a futex in its own segment, so no client can make another's wake-up get lost.
class FutexSet {
 public:
  /// How many words one thread can sleep on: 128, or 1 before Linux 5.16 and where futex_waitv is forbidden.
  static size_t capacity();

  void clear() { entries_.clear(); }
  void add(const std::atomic<uint32_t>& word, uint32_t seen) { entries_.push_back({seen, &word}); }
  /// Returns on a wake, after `time`, or at once if a word is not what was seen.
  void wait(Duration time) const;

 private:
  /// The kernel's struct futex_waitv.
  struct Entry {
    uint64_t value;
    const std::atomic<uint32_t>* address;
    uint32_t flags = 2;  ///< FUTEX_32
    uint32_t reserved = 0;
  };

  std::vector<Entry> entries_;
};

/// Sleeps on the doorbells of inactive queues, so that idle clients cost the workers nothing.
class IdleQueueWatcher {
 public:
  /// Watches up to `capacity` queues. That takes `capacity` + 1 futexes, or just one if `capacity` is 1.
  IdleQueueWatcher(WorkerPool& pool, size_t capacity);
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
  size_t capacity_;
  std::mutex mutex_;
  std::vector<Watched> watched_;
  bool is_stopping_ = false;
  std::atomic<uint32_t> changes_ = 0;
  std::thread thread_;
};

/// Threads for offloaded work that may block. They are started as they are needed.
class BlockingPool {
 public:
  explicit BlockingPool(WorkerPool& pool) : pool_{pool} {}
  ~BlockingPool();

  /// Starts the first thread, so that `run_blocking` cannot fail.
  void start();
  void run_blocking(Engine& engine, OffloadedWork& offload);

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

/// Waits for drivers' descriptors, since a worker that sleeps on futexes cannot.
class DescriptorWatcher {
 public:
  /// When a descriptor becomes readable, `wake` is called with the `workers` that were passed to `watch`.
  explicit DescriptorWatcher(std::function<void(uint64_t workers)> wake);
  ~DescriptorWatcher();

  void watch(int descriptor, uint64_t workers) const;

 private:
  Descriptor epoll_;
  Descriptor stop_;
  std::thread thread_;
};

}  // namespace weir
