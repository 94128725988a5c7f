// The inline executor: takes a call through its stacks in the caller's thread, and does the waiting. Freestanding.
#pragma once

#include <csignal>
#include <optional>
#include <span>

#include "guest/inline/traversal.hpp"
#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir {

/// The thread that makes the call. A door overrides what it must do otherwise than an ordinary thread.
class Waiter : public Clock {
 public:
  Instant now() override { return machine_clock().now(); }
  /// Returns at `time` at the latest, and at once if `word` is no longer `seen`.
  virtual void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
    futex_wait(word, seen, time - now());
  }
  /// Asked when the call has to wait, and again after each sleep. False abandons the call.
  virtual bool may_wait() { return true; }
  /// Whether the program has been told to stop since the call began. The call then goes ahead of its limits.
  virtual bool is_expedited() { return false; }
  /// The most that the call can move. Finding out may cost, so it is asked only once, and only before a wait.
  virtual Bytes expected_bytes(Bytes asked) { return asked; }
  /// Whether the call's list of stacks is out of date.
  virtual bool namespace_changed() { return false; }
  /// Whether a module may make system calls of its own in this thread, and block in them.
  virtual bool may_block() { return false; }
  /// A module's message for the program's user.
  virtual void say(std::string_view /*message*/) {}
  /// For the result `kills_caller`.
  virtual void kill_caller() { system_call(SYS_kill, system_call(SYS_getpid), SIGKILL); }
};

/// What a call must pay its limits, and how much it has paid. It outlives a change of stacks, so no payment is lost.
struct Charge {
  Cost total{};
  /// The bytes have moved already, so only limits and classifiers see the request.
  bool is_in_arrears = false;
  Bytes paid{};
  bool has_waited = false;
  /// The call was expedited: it is counted, but its limits are not paid the rest.
  bool is_waived = false;
  /// A module has ended the request, with this result.
  std::optional<int64_t> ended{};
  Duration waited{};
};

/// Pays `charge` in every traversal: several when limits add up, and for the two sides of a copy.
/// False if the waiter abandoned the call, or if a stack changed first and the traversals must be bound anew.
[[nodiscard]] bool admit(std::span<InlineTraversal> traversals, Charge& charge, Waiter& waiter);

/// Reports the result of an admitted call, and returns the bytes that moved beyond those paid for.
Bytes finish(std::span<InlineTraversal> traversals, const Charge& charge, int64_t result, Clock& clock);

}  // namespace weir
