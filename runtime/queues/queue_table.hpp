// A runtime's queues: their files, their limits, and whether their clients still live.
//
// A client is given its segment with a shared lock on it, and keeps only the mapping. The kernel releases the lock when
// the mapping goes, at exit or exec. So no timeout decides who is alive, and a restarted runtime can test the lock too.
#pragma once

#include <filesystem>
#include <memory>
#include <weir/value.hpp>

#include "base/processes.hpp"
#include "base/stack_facts.hpp"
#include "runtime/queues/options.hpp"

namespace weir {

enum class StackId : uint64_t;
class Engine;
class WorkerPool;
struct Peer;

struct QueueSpec {
  /// Rounded up to a power of two.
  uint32_t depth = 1;
  Bytes buffers{};
  CallerNames names{};
};

/// What the table needs to know of a stack. An inline stack has no engine.
struct QueuedStack {
  StackId id;
  std::string name;
  std::shared_ptr<Engine> engine;
};

/// Only the holder of the control lock calls it.
class QueueTable {
 public:
  QueueTable(std::filesystem::path directory, QueuedOptions options);
  /// The stacks must have stopped.
  ~QueueTable();

  [[nodiscard]] WorkerPool& pool() const;

  /// The caller has checked that `peer` may use the stack.
  Result<OpenedQueue> open(const QueuedStack& stack, const Peer& peer, const QueueSpec& spec);
  /// A pipe that becomes readable when the queue has an answer, for the user who opened it.
  Result<Descriptor> open_pipe(uint64_t id, const Peer& peer);

  /// Maps the queues that a killed runtime had on these stacks, and keeps them until `recover`. The clients of all its
  /// other queues are told that their stacks are gone.
  void keep_waiting(const std::vector<StackId>& stacks);
  /// Sends a heartbeat to the clients that wait for a stack to start.
  void heartbeat_waiting(StackId stack);
  /// Serves the queues that wait for this stack. Their unfinished requests run again.
  void recover(const QueuedStack& stack);
  /// Tells the clients that wait for a stack that it is gone, and removes their queues.
  void abandon_waiting(StackId stack);

  /// The processes that have a queue on the stack.
  [[nodiscard]] std::vector<uint32_t> clients_of(StackId stack) const;

  /// Takes in what clients have reported, so that the counters are up to date. It skips a stack whose engine is busy.
  void settle() const;
  /// The workers and their queues. An unprivileged user sees only its own queues.
  [[nodiscard]] Value statistics(const Peer& peer) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weir
