// Exactly once. After a daemon is killed, its successor replays every request that had not been answered, and some of
// those had already been carried out. A module that changes stored data keeps a CompletionTable to tell which.
//
//   if (const Outcome* done = table.find_replayed(request, fingerprint)) return done->result;
//   if (const int error = table.reserve(request.id)) return error;
//   table.prepare(request, fingerprint, outcome);     // with what will show whether the change was made
//   ... make the change, as one atomic step ...
//   table.confirm(request.id);
//
// A kill between `prepare` and `confirm` leaves the record in doubt. When the module next starts, and before it changes
// anything, it looks in its store for each of `in_doubt()`, and calls `confirm` or `abandon`.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>
#include <weir/stack_environment.hpp>

namespace weir {

/// The low bits of a RequestId's number are the slot that the request has in its queue.
inline constexpr uint64_t slots_in_a_queue = 1024;

/// For each slot of each queue, the latest request that took effect. A slot is used again only when its request has
/// been answered, so no older one can be replayed. Requests that came by no queue are never replayed, and are ignored.
class CompletionTable {
 public:
  struct Outcome {
    int64_t result = 0;
    /// For the module to give a meaning to.
    std::array<uint64_t, 8> details{};
  };
  struct Doubt {
    RequestId id;
    Outcome outcome;
  };

  CompletionTable() = default;
  CompletionTable(const CompletionTable&) = delete;
  ~CompletionTable();

  /// `name` tells it from the stack's other tables. With no name it is not kept, for data that a kill destroys anyway.
  Result<> open(StackEnvironment& environment, const std::string& name);
  [[nodiscard]] std::vector<Doubt> in_doubt() const;
  /// Whether `open` has made the table. Any request that is replayed then comes from a daemon that kept none.
  [[nodiscard]] bool is_new() const { return is_new_; }

  /// Null unless the request is replayed and had taken effect. An earlier module may send several requests under one
  /// id, so `fingerprint` is a hash of what this one asks for, and a record is found only once.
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
    /// A replayed request has had the record, so the next with its id is a different one.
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
