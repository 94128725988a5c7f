// A runtime's queues: their files, their limits, and whether their clients still live.
//
// A client is given its segment with a shared lock on it, and keeps only the mapping. The kernel lets go of the lock
// with the mapping, so at exit or exec and never on a timeout, and a later runtime can see it too.
#pragma once

#include <filesystem>
#include <memory>
#include <weir/value.hpp>

#include "base/stack_facts.hpp"
#include "runtime/queues/options.hpp"

namespace weir {

enum class StackId : uint64_t;
class WorkerPool;
class Engine;
struct Peer;

struct QueueSpec {
  /// Rounded up to a power of two.
  uint32_t depth = 1;
  Bytes buffers{};
  std::string program{};
  std::string resolved_program{};
  std::string job{};
  std::string account{};
};

/// What the table needs to know of a stack. An inline one has no engine.
struct QueuedStack {
  StackId id;
  std::string name;
  std::shared_ptr<Engine> engine;
};

/// The thread that calls the runtime calls this.
class QueueTable {
 public:
  QueueTable(std::filesystem::path directory, QueuedOptions options);
  /// After the stacks have stopped.
  ~QueueTable();

  [[nodiscard]] WorkerPool& pool() const;

  /// The caller has checked that `peer` may use the stack.
  Result<OpenedQueue> open(const QueuedStack& stack, const Peer& peer, const QueueSpec& spec);
  /// A pipe that becomes readable when the queue has an answer, for the user who opened it.
  Result<Descriptor> open_pipe(uint64_t id, const Peer& peer);

  /// Maps the queues that a runtime which died had on these stacks, where they wait. The clients of all its other
  /// queues are told that their stacks are gone.
  void keep_waiting(const std::vector<StackId>& stacks);
  /// Shows a sign of life to the clients that wait for a stack to start.
  void heartbeat_waiting(StackId stack);
  /// Serves the queues that wait for this stack. Their unfinished requests run again.
  void recover(const QueuedStack& stack);
  /// Tells the clients that wait for a stack that it is gone, and removes their queues.
  void abandon_waiting(StackId stack);

  /// The processes that have a queue on the stack.
  [[nodiscard]] std::vector<uint32_t> clients_of(StackId stack) const;

  /// Takes in what clients have reported, so that the counters are up to date. It passes over a stack whose
  /// turn cannot be had at once.
  void settle() const;
  /// Of the workers. Other users see their own queues only.
  [[nodiscard]] Value statistics(const Peer& peer) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weir
