// The runtime's end of a queue. It copies what the client wrote, then checks it, then uses it.
#pragma once

#include "guest/shared/rings.hpp"
#include "runtime/engine/engine.hpp"

namespace weir {

/// Who opened a queue. The numbers are the kernel's word, and the text is the client's.
struct Owner {
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t pid = 0;
  std::vector<uint32_t> other_groups{};
  std::string program{};
  std::string resolved_program{};
  std::string job{};
  std::string account{};
};

/// Requests are taken during the engine's turns, so they keep their order whichever thread takes them.
class Queue final : public Origin, public std::enable_shared_from_this<Queue> {
 public:
  /// `memory` keeps the rings mapped.
  Queue(uint64_t id, Owner owner, const Rings& rings, std::shared_ptr<void> memory, std::shared_ptr<Engine> engine,
        WorkerPool& pool);

  [[nodiscard]] bool has_work() const {
    const uint64_t next = taken_.load(std::memory_order_relaxed) + 1;
    return has_offloads_.load(std::memory_order_relaxed) ||
           (rings_.submission(next).number.load(std::memory_order_acquire) == next && is_open());
  }
  /// Takes a batch of requests, and runs one offloaded work if there is any.
  void serve();
  /// Takes what is there and runs no offloaded work, for a thread that is not a worker.
  void settle();
  /// Goes on from where a runtime that died had got to.
  void recover();
  /// Takes no more requests, and cancels those that wait.
  void close(QueueState reason);
  /// True once a closed queue has nothing in flight, and the modules have let go of its buffers.
  bool retire();
  /// The pipe that tells a client's event loop of answers.
  void set_pipe(int descriptor) { pipe_ = descriptor; }

  [[nodiscard]] bool is_open() const { return is_open_.load(std::memory_order_relaxed); }
  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] const Owner& owner() const { return owner_; }
  [[nodiscard]] QueueHeader& header() const { return *rings_.header; }
  [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }
  [[nodiscard]] uint64_t taken() const { return taken_.load(std::memory_order_relaxed); }

  // The orchestrator's and the workers'.

  /// A hot queue is polled by one worker, and a cold one is watched by a idle queue watcher.
  std::atomic<bool> is_hot = false;
  std::atomic<uint32_t> assigned_worker = 0;
  std::atomic<uint32_t> serving_worker = 0;
  std::atomic<uint64_t> busy_ticks = 0;

 private:
  void end(const RequestState& job, bool is_answered) override;
  void grant(const RequestState& job) override;
  void expire(const RequestState& job) override;
  void compute(OffloadedWork& offload) override;
  const std::atomic<uint32_t>* flush() override;

  void take(uint32_t most);
  void accept(uint64_t number, const Description& description, bool is_replayed);
  int describe(RequestState& job, const Description& description);
  void answer(uint16_t slot, bool is_grant, int64_t result);
  void shut(QueueState reason);

  uint64_t id_;
  Owner owner_;
  Caller caller_;
  /// What all its requests have in common.
  Request blank_;
  Rings rings_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<Engine> engine_;
  WorkerPool& pool_;

  std::atomic<uint64_t> taken_ = 0;
  std::atomic<bool> is_open_ = true;
  std::atomic<bool> has_offloads_ = false;
  std::atomic<int> pipe_ = -1;

  // During a turn only.
  uint32_t completed_ = 0;
  uint32_t in_flight_ = 0;
  bool is_computing_ = false;
  std::vector<RequestState*> slots_;
  std::deque<OffloadedWork*> offloads_;
};

}  // namespace weir
