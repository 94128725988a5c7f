// The inline executor: takes a call through its stacks in the caller's thread, and does the waiting. Freestanding.
#pragma once

#include <span>

#include "guest/inline/traversal.hpp"

namespace weir {

/// The thread that makes the call.
class Waiter : public Clock {
 public:
  /// Returns at `time` at the latest, and at once if `word` is no longer `seen`.
  virtual void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) = 0;
  /// The most that the call can move. Asked once, and only if it would have to wait, as finding out may cost.
  virtual Bytes expected_bytes(Bytes asked) { return asked; }
  /// Whether the call's list of stacks is out of date.
  virtual bool namespace_changed() { return false; }
  /// Whether the program has been told to stop since the call began. The call then waits no longer.
  virtual bool is_expedited() { return false; }

 protected:
  ~Waiter() = default;
};

/// What a call owes, and how far it has got. It outlives a change of stacks, so no progress is lost by one.
struct Charge {
  Cost total{};
  /// For bytes that have moved already: only limits hear of them.
  bool is_in_arrears = false;
  Bytes paid{};
  bool has_waited = false;
  /// The call was expedited: it is counted, and no limit hears of the rest.
  bool is_waived = false;
};

/// Pays `charge` in every traversal: several when limits add up, and for the two sides of a copy.
/// False if a stack changed first; the caller then binds the traversals anew, and asks again.
[[nodiscard]] bool admit(std::span<InlineTraversal> traversals, Charge& charge, Waiter& waiter);

/// Reports the result of an admitted call, and returns the bytes that moved beyond those paid for.
Bytes finish(std::span<InlineTraversal> traversals, const Charge& charge, int64_t result, Clock& clock);

}  // namespace weir
