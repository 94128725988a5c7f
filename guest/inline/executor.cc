#include "guest/inline/executor.hpp"

#include <algorithm>

namespace weir {
namespace {

/// A waiter looks around this often even when nobody wakes it: the runtime may have been replaced, or another thread
/// may have handled a signal.
constexpr Duration longest_pause = 250ms;
/// A wait is counted when a sleep ends, and that is how a controller learns that a channel wants more.
constexpr Duration longest_sleep = 25ms;

/// One instalment on its way through all the passages.
class Round {
 public:
  enum class End : uint8_t { granted, redo, stale };

  Round(Bill& bill, Waiter& waiter, Bytes& instalment) : bill_{bill}, waiter_{waiter}, instalment_{instalment} {}

  End run(std::span<Passage> passages, Cost due, bool is_instalment) {
    for (size_t index = 0; index < passages.size(); ++index) {
      passages[index].restart(due, is_instalment);
      if (const End end = cross(passages[index]); end != End::granted) {
        for (Passage& passage : passages.first(index + 1)) passage.withdraw(waiter_);
        return end;
      }
    }
    // The rate may have been raised since the instalment was chosen.
    if (!has_slept_) instalment_ += instalment_;
    return End::granted;
  }

 private:
  End cross(Passage& passage) {
    const StackView& stack = passage.stack();
    for (;;) {
      // Read before the module looks at its rates, so that a change in between cuts the sleep short.
      const uint32_t generation = stack.header().generation.load(std::memory_order_acquire);
      if (passage.request().resumed() && (!stack.is_current() || waiter_.namespace_changed())) return End::stale;
      const Verdict verdict = passage.advance(waiter_);
      if (verdict.action == Verdict::Action::grant) return End::granted;
      if (waiter_.is_hurried()) {
        bill_.is_waived = bill_.has_waited = true;
        return End::redo;
      }

      const bool has_shrunk = shrink_bill();
      if (verdict.action == Verdict::Action::divide) instalment_ = std::max(1_B, Bytes{verdict.argument});
      if (verdict.action == Verdict::Action::divide || has_shrunk) return End::redo;
      sleep(passage, generation, Instant{Duration{verdict.argument}});
    }
  }

  /// A call waits only for the bytes that it can move.
  bool shrink_bill() {
    if (std::exchange(bill_.has_waited, true) || bill_.is_in_arrears || bill_.total.bytes == 0_B) return false;
    const Bytes expected = std::max(bill_.paid, waiter_.expected_bytes(bill_.total.bytes));
    if (expected >= bill_.total.bytes) return false;
    bill_.total.bytes = expected;
    return true;
  }

  void sleep(const Passage& passage, uint32_t generation, Instant until) {
    const Instant start = waiter_.now();
    has_slept_ = true;
    std::atomic<uint64_t>& wait_ns = passage.stack().counters(passage.request().channel).wait_ns;
    // So that a controller sees at once that somebody waits.
    wait_ns.fetch_add(1, std::memory_order_relaxed);
    waiter_.sleep(passage.stack().header().generation, generation,
                  until == Instant::max() ? start + longest_pause : std::min(until, start + longest_sleep));
    wait_ns.fetch_add(static_cast<uint64_t>((waiter_.now() - start).count()) - 1, std::memory_order_relaxed);
  }

  Bill& bill_;
  Waiter& waiter_;
  Bytes& instalment_;
  bool has_slept_ = false;
};

}  // namespace

bool admit(std::span<Passage> passages, Bill& bill, Waiter& waiter) {
  Bytes instalment = bill.total.bytes;
  while (!bill.is_waived) {
    const Bytes owed = bill.total.bytes - bill.paid;
    const bool is_last = instalment >= owed;
    const Cost due = is_last ? Cost{owed, bill.total.calls} : Cost{instalment, 0};
    const Round::End end = Round{bill, waiter, instalment}.run(passages, due, !is_last || bill.is_in_arrears);
    if (end == Round::End::stale) return false;
    if (end == Round::End::granted) {
      bill.paid += due.bytes;
      if (is_last) return true;
    }
  }
  for (Passage& passage : passages.first(bill.is_in_arrears ? 0 : passages.size())) {
    passage.skip_limits({bill.total.bytes - bill.paid, bill.total.calls}, waiter);
  }
  return true;
}

Bytes finish(std::span<Passage> passages, const Bill& bill, int64_t result, Clock& clock) {
  if (passages.empty()) return 0_B;
  const bool has_moved = result > 0 && moves_data(passages.front().request().op);
  const Bytes moved{has_moved ? static_cast<uint64_t>(result) : 0};
  const Bytes covered = std::min(moved, bill.paid);
  for (Passage& passage : passages) passage.finish(clock, result, bill.paid - covered);
  return bill.is_waived ? 0_B : moved - covered;
}

}  // namespace weir
