// The lock and the event loop of one queued stack. An engine has no thread: whoever holds its lock runs the modules, so
// a limit or a scheduler has one state however many workers there are.
#pragma once

#include "runtime/engine/canceller.hpp"
#include "runtime/engine/status.hpp"

namespace weir {

class Queue;

/// The threads that serve engines and their queues.
class WorkerPool {
 public:
  virtual Result<> add(std::shared_ptr<Engine> engine) = 0;
  /// The engine has stopped.
  virtual void remove(Engine& engine) = 0;
  /// The engine, or the queue, may have work that its workers do not know of.
  virtual void wake(Engine& /*engine*/) {}
  virtual void wake(Queue& /*queue*/) {}
  /// Wakes the engine's workers once, when `descriptor` is readable.
  virtual void watch(Engine& /*engine*/, int /*descriptor*/) {}
  /// Runs `offload` on a thread that may block, and then calls Pipeline::end_offload.
  virtual void run_blocking(Engine& engine, OffloadedWork& offload) = 0;
  /// Lets a little time pass, for a thread that has `waited` so long for an engine.
  virtual void pause(Duration waited) = 0;
  /// How long a granted call keeps its place in a scheduler.
  [[nodiscard]] virtual Duration grant_deadline() const = 0;

 protected:
  ~WorkerPool() = default;
};

class Engine final : public std::enable_shared_from_this<Engine> {
 public:
  Engine(WorkerPool& pool, Clock& clock, std::shared_ptr<Transition> transition, std::shared_ptr<PortGroup> links)
      : pool_{pool}, clock_{clock}, canceller_{pipeline_, std::move(links)}, status_{std::move(transition)} {}

  void lock();
  /// First runs all that has become ready, and then wakes the clients that have answers.
  void unlock();
  /// Whether the lock can be had soon. A thread that must not wait for the data path asks this first.
  bool is_free_within(Duration timeout);

  // With the lock.

  Pipeline& pipeline() { return pipeline_; }
  Canceller& canceller() { return canceller_; }
  /// Advances the ready requests, fires the timers that are due, and polls the drivers.
  void run();
  void set_polled(StageExecutor& executor, bool is_polled);
  /// Tells the modules that a client's buffers are about to be unmapped.
  void forget(std::span<std::byte> buffers);
  /// While modules start or stop, the timers of the stages before this one are put off.
  size_t first_awake_stage = 0;

  // Without the lock.

  /// Runs the engine if a timer is due or a driver is being polled. Returns true if any request advanced.
  bool poll();
  /// For a worker that is about to sleep. Returns when it has to call `poll` at the latest.
  Instant prepare_to_sleep();
  [[nodiscard]] bool needs_poll() const { return is_polling_ || due_at_.load() != Instant::max(); }
  /// Whether a driver has asked for `poll_until_idle`.
  [[nodiscard]] bool is_polling() const { return is_polling_; }
  [[nodiscard]] Instant due_at() const { return due_at_; }
  [[nodiscard]] bool is_stopped() const { return pipeline_.is_stopped; }
  EngineStatus& status() { return status_; }
  [[nodiscard]] WorkerPool& pool() const { return pool_; }
  [[nodiscard]] Clock& clock() const { return clock_; }
  /// A bit for each worker that polls the engine. The last of them may not leave.
  std::atomic<uint64_t> pollers = 0;

 private:
  void fire_timers();

  WorkerPool& pool_;
  Clock& clock_;
  std::mutex mutex_;
  size_t polled_count_ = 0;
  Pipeline pipeline_{*this, clock_};
  Canceller canceller_;
  EngineStatus status_;

  // What the last holder of the lock left, for workers to read without it.
  alignas(64) std::atomic<Instant> due_at_ = Instant::max();
  std::atomic<bool> is_polling_ = false;
  std::atomic<uint32_t> busy_runs_ = 0;
};

using EngineLock = std::lock_guard<Engine>;

}  // namespace weir
