// Exactly-once execution. After a daemon is killed, the next daemon replays every unanswered request, though some have
// already taken effect. A module that changes stored data keeps a CompletionTable to recognize those requests.
//
//   if (const Outcome* done = table.find_replayed(request, fingerprint)) return done->result;
//   if (const int error = table.reserve(request.id)) return error;
//   table.prepare(request, fingerprint, outcome);     // `outcome` must let recovery check for the change
//   ... make the change, as one atomic step ...
//   table.confirm(request.id);
//
// A kill between `prepare` and `confirm` leaves the record in doubt. At its next start, before changing anything, the
// module checks its store for each record of `in_doubt()`, and calls `confirm` or `abandon`.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>
#include <weir/stack_environment.hpp>

namespace weir {

/// RequestId::number modulo this is the request's slot in its queue.
inline constexpr uint64_t slots_in_a_queue = 1024;

/// Records the latest request that took effect in each slot of each queue. A slot is reused only after its request is
/// answered, so no older request can be replayed. Requests without a queue are never replayed, and are ignored.
class CompletionTable {
 public:
  struct Outcome {
    int64_t result = 0;
    /// The module decides what these mean.
    std::array<uint64_t, 8> details{};
  };
  struct Doubt {
    RequestId id;
    Outcome outcome;
  };

  CompletionTable() = default;
  CompletionTable(const CompletionTable&) = delete;
  ~CompletionTable();

  /// `name` is unique within the stack. An empty name keeps the table in memory only, for data that a kill destroys.
  Result<> open(StackEnvironment& environment, const std::string& name);
  [[nodiscard]] std::vector<Doubt> in_doubt() const;
  /// True if `open` created the table. Any replayed request then comes from a daemon that kept no table.
  [[nodiscard]] bool is_new() const { return is_new_; }

  /// Null unless the request is a replay that already took effect. An earlier module may send several requests under
  /// one id, so `fingerprint` is a hash of what this request asks for, and each record is returned only once.
  const Outcome* find_replayed(const Request& request, uint64_t fingerprint);
  /// 0, or a negated errno if the table has to grow and cannot.
  int reserve(RequestId id);
  void prepare(const Request& request, uint64_t fingerprint, const Outcome& outcome);
  void confirm(RequestId id) { settle(id, State::confirmed); }
  void abandon(RequestId id) { settle(id, State::empty); }

 private:
  enum class State : uint64_t { empty, prepared, confirmed };
  struct Record;
  struct Chunk;
  struct Slot {
    Record* record;
    /// A replayed request has used this record, so the next request with the same id is a different request.
    bool is_spent = false;
  };

  Slot* find(RequestId id);
  void settle(RequestId id, State state);
  int add_chunk();
  void free_ended_queues();

  StackEnvironment* environment_ = nullptr;
  int descriptor_ = -1;
  bool is_new_ = false;
  std::vector<Chunk*> chunks_;
  std::unordered_map<uint64_t, Slot> slots_;
  std::vector<Record*> free_;
};

}  // namespace weir
