#include "guest/inline/executor.hpp"

#include <algorithm>

namespace weir {
namespace {

/// A waiter checks this often even when nobody wakes it: the runtime may have been replaced, or another thread may have
/// handled a signal.
constexpr Duration longest_pause = 250ms;
/// Waiting time is counted only when a sleep ends, and a controller needs it to see that a channel wants more.
constexpr Duration longest_sleep = 25ms;

/// One instalment on its way through all the traversals.
class Round {
 public:
  enum class End : uint8_t { granted, redo, stale, ended };

  Round(Charge& charge, Waiter& waiter, Bytes& instalment)
      : charge_{charge}, waiter_{waiter}, instalment_{instalment} {}

  End run(std::span<InlineTraversal> traversals, Cost due, bool is_instalment) {
    for (size_t index = 0; index < traversals.size(); ++index) {
      traversals[index].stack().expire_overlay(waiter_);
      traversals[index].restart(due, is_instalment);
      if (const End end = cross(traversals[index]); end != End::granted) {
        if (end == End::ended) {
          for (InlineTraversal& traversal : traversals.subspan(index + 1)) traversal.skip_to_observers(waiter_);
          return end;
        }
        for (InlineTraversal& traversal : traversals.first(index + 1)) traversal.withdraw(waiter_);
        return end;
      }
    }
    // The rate may have been raised since the instalment was chosen.
    if (!has_slept_) instalment_ += instalment_;
    return End::granted;
  }

 private:
  End cross(InlineTraversal& traversal) {
    const StackView& stack = traversal.stack();
    for (;;) {
      // Read before the module looks at its rates, so that a change in between cuts the sleep short.
      const uint32_t generation = stack.header().generation.load(std::memory_order_acquire);
      if (traversal.request().resumed()) {
        stack.expire_overlay(waiter_);
        if (!traversal.is_current() || waiter_.namespace_changed()) return End::stale;
      }
      const Verdict verdict = traversal.advance(waiter_);
      if (verdict.action == Verdict::Action::grant) return End::granted;
      if (verdict.action == Verdict::Action::done) [[unlikely]] {
        charge_.ended = static_cast<int64_t>(verdict.argument);
        return End::ended;
      }
      if (waiter_.is_expedited()) {
        charge_.is_waived = charge_.has_waited = true;
        return End::redo;
      }

      const bool has_shrunk = shrink_charge();
      if (verdict.action == Verdict::Action::divide) instalment_ = std::max(1_B, Bytes{verdict.argument});
      if (verdict.action == Verdict::Action::divide || has_shrunk) return End::redo;
      if (!waiter_.may_wait()) return End::stale;
      sleep(traversal, generation, Instant{Duration{verdict.argument}});
    }
  }

  /// A call waits only for the bytes that it can move.
  bool shrink_charge() {
    if (std::exchange(charge_.has_waited, true) || charge_.is_in_arrears || charge_.total.bytes == 0_B) return false;
    const Bytes expected = std::max(charge_.paid, waiter_.expected_bytes(charge_.total.bytes));
    if (expected >= charge_.total.bytes) return false;
    charge_.total.bytes = expected;
    return true;
  }

  void sleep(const InlineTraversal& traversal, uint32_t generation, Instant until) {
    const Instant start = waiter_.now();
    has_slept_ = true;
    std::atomic<uint64_t>& wait_ns = traversal.stack().counters(traversal.request().channel).wait_ns;
    // So that a controller sees at once that somebody waits.
    wait_ns.fetch_add(1, std::memory_order_relaxed);
    until = until == Instant::max() ? start + longest_pause : std::min(until, start + longest_sleep);
    waiter_.sleep(traversal.stack().header().generation, generation, std::min(until, traversal.stack().overlay_ends()));
    const Duration slept = waiter_.now() - start;
    charge_.waited += slept;
    if (CallerUsage* usage = traversal.stack().usage_of(traversal.request())) {
      usage->counts[counter::wait_ns].fetch_add(static_cast<uint64_t>(slept.count()), std::memory_order_relaxed);
    }
    wait_ns.fetch_add(static_cast<uint64_t>(slept.count()) - 1, std::memory_order_relaxed);
  }

  Charge& charge_;
  Waiter& waiter_;
  Bytes& instalment_;
  bool has_slept_ = false;
};

}  // namespace

bool admit(std::span<InlineTraversal> traversals, Charge& charge, Waiter& waiter) {
  Bytes instalment = charge.total.bytes;
  while (!charge.is_waived) {
    const Bytes owed = charge.total.bytes - charge.paid;
    const bool is_last = instalment >= owed;
    const Cost due = is_last ? Cost{owed, charge.total.calls} : Cost{instalment, 0};
    const Round::End end = Round{charge, waiter, instalment}.run(traversals, due, !is_last || charge.is_in_arrears);
    if (end == Round::End::stale) return false;
    if (end == Round::End::granted || end == Round::End::ended) {
      charge.paid += due.bytes;
      if (is_last || end == Round::End::ended) return true;
    }
  }
  for (InlineTraversal& traversal : traversals.first(charge.is_in_arrears ? 0 : traversals.size())) {
    if (charge.ended) {
      traversal.skip_to_observers(waiter);
      continue;
    }
    const Verdict verdict = traversal.skip_limits({charge.total.bytes - charge.paid, charge.total.calls}, waiter);
    if (verdict.action == Verdict::Action::done) charge.ended = static_cast<int64_t>(verdict.argument);
  }
  return true;
}

Bytes finish(std::span<InlineTraversal> traversals, const Charge& charge, int64_t result, Clock& clock) {
  if (traversals.empty()) return 0_B;
  const bool has_moved = result > 0 && moves_data(traversals.front().request().op);
  const Bytes moved{has_moved ? static_cast<uint64_t>(result) : 0};
  const Bytes covered = std::min(moved, charge.paid);
  for (InlineTraversal& traversal : traversals) traversal.finish(clock, result, charge.paid - covered);
  return charge.is_waived ? 0_B : moved - covered;
}

}  // namespace weir
