// A runtime's queues: their files, their limits, and whether their clients still live.
//
// A client is given its segment with a shared lock on it, and keeps only the mapping. The kernel lets go of the lock
// with the mapping, so at exit or exec and never on a timeout, and a later runtime can see it too.
#pragma once

#include <filesystem>
#include <memory>
#include <weir/value.hpp>

#include "runtime/base/descriptor.hpp"
#include "runtime/queued/options.hpp"

namespace weir {

enum class StackId : uint64_t;
class Crew;
class MountedStack;
struct Peer;

struct QueueWish {
  /// Rounded up to a power of two.
  uint32_t depth = 1;
  Bytes buffers{};
  std::string program{};
  std::string resolved_program{};
  std::string job{};
  std::string account{};
};

struct OpenedQueue {
  uint64_t id = 0;
  Descriptor segment;
};

/// The thread that calls the runtime calls this.
class QueueTable {
 public:
  QueueTable(std::filesystem::path directory, QueuedOptions options);
  /// After the stacks have stopped.
  ~QueueTable();

  [[nodiscard]] Crew& crew() const;

  /// The caller has checked that `peer` may use the stack.
  Result<OpenedQueue> open(const MountedStack& stack, const Peer& peer, const QueueWish& wish);
  /// A pipe that becomes readable when the queue has an answer, for the user who opened it.
  Result<Descriptor> open_pipe(uint64_t id, const Peer& peer);

  /// Serves the queues that a runtime which died had on a stack with this id. Their unfinished requests run again.
  void take_up(const MountedStack& stack);
  /// Tells the clients of all other queues that such a runtime left that their stacks are gone, and removes the files.
  void abandon_the_rest();

  /// The processes that have a queue on the stack.
  [[nodiscard]] std::vector<uint32_t> clients_of(StackId stack) const;

  /// Takes in what clients have reported, so that the counters are up to date.
  void settle() const;
  /// Of the workers. Other users see their own queues only.
  [[nodiscard]] Value statistics(const Peer& peer) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weir
