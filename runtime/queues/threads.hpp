// The threads that work beside the workers.
#pragma once

#include <condition_variable>
#include <thread>

#include "base/descriptor.hpp"
#include "runtime/queues/queue.hpp"

namespace weir {

/// Starts a thread that takes no signal but its own faults. Throws if it cannot.
std::thread start_thread(const char* name, std::function<void()> body);

/// Sleeps on the bells of cold queues, so that idle clients cost the workers nothing.
class Sentry {
 public:
  /// It watches up to `room` queues, for which it needs as many words and one more, unless `room` is 1.
  Sentry(Crew& crew, size_t room);
  ~Sentry();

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

  Crew& crew_;
  size_t room_;
  std::mutex mutex_;
  std::vector<Watched> watched_;
  bool is_stopping_ = false;
  std::atomic<uint32_t> changes_ = 0;
  std::thread thread_;
};

/// Threads for errands that block, made as they are needed.
class LentThreads {
 public:
  explicit LentThreads(Crew& crew) : crew_{crew} {}
  ~LentThreads();

  /// Starts the first, so that `lend` cannot fail.
  void start();
  void lend(Engine& engine, Errand& errand);

 private:
  void run();

  Crew& crew_;
  std::mutex mutex_;
  std::condition_variable has_errand_;
  std::deque<std::pair<std::shared_ptr<Engine>, Errand*>> errands_;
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
