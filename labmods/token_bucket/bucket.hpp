// A token bucket's arithmetic: lock-free, in shared memory, and it never sleeps.
//
// Two counters only ever chase each other round 2^64: the tokens `supplied` by time and those `taken` by requests.
// A request adds to `taken`, which gives it a ticket, and may go once `supplied` has reached the ticket. So the
// queue is fair, a new rate acts on those who already wait, and a client that dies leaves only its ticket behind.
#pragma once

#include <atomic>
#include <cstdint>
#include <weir/context.hpp>

namespace weir::labmods {

using Tokens = uint64_t;

/// Fine enough for a thousandth of a call a second. A byte is one token.
inline constexpr Tokens tokens_per_call = 1U << 20U;

/// What the runtime writes. Several buckets may read one.
struct Limit {
  static constexpr Tokens unlimited = 0;
  static constexpr Tokens paused = UINT64_MAX;

  std::atomic<Tokens> rate;
  std::atomic<Tokens> burst;
  /// The rate until `changed_at_ns`, so that a change neither refills a bucket nor takes from it.
  std::atomic<Tokens> earlier_rate;
  std::atomic<int64_t> changed_at_ns;
  /// Goes up when the rate falls so far that tickets sized for the old one would block the queue. It voids them.
  std::atomic<uint32_t> resets;

  void set(Tokens new_rate, Tokens new_burst, Instant now);
};

/// The tokens that `rate` supplies in `time`, at least one.
Tokens tokens_in(Tokens rate, Duration time);
/// The time in which `rate` supplies `tokens`, rounded up.
Duration time_for(Tokens rate, Tokens tokens);

/// How far `later` is ahead of `earlier`.
constexpr int64_t lead(Tokens later, Tokens earlier) { return static_cast<int64_t>(later - earlier); }

class TicketQueue {
 public:
  /// The tokens at hand; negative while requests wait.
  [[nodiscard]] int64_t level() const { return lead(supplied_.load(), taken_.load()); }
  Tokens take(Tokens tokens) { return taken_.fetch_add(tokens) + tokens; }
  /// The tokens that must still come before `ticket` may go.
  [[nodiscard]] int64_t shortfall(Tokens ticket) const { return lead(ticket, supplied_.load()); }
  void give(Tokens tokens) { supplied_.fetch_add(tokens); }
  void cancel(Tokens ticket, Tokens tokens);
  /// Adds `tokens`, and then keeps the level within the bounds. True if it met the upper one.
  bool add_within(Tokens tokens, int64_t least, int64_t most);

 private:
  std::atomic<Tokens> supplied_;
  std::atomic<Tokens> taken_;
};

class Bucket : public TicketQueue {
 public:
  /// Adds what time has earned. Call it before looking at the level: what is there may be more than the burst.
  void refill(const Limit& limit, Host& host);
  /// Goes up whenever the bucket is found full, or is reset.
  [[nodiscard]] uint32_t era() const { return era_.load(); }

  // Leased tokens count against the burst, so idle threads cannot bank more than it between them.
  [[nodiscard]] Tokens spare(const Limit& limit, Host& host) const;
  void lend(Tokens tokens, Host& host);
  void end_lease(Tokens tokens, Host& host);

 private:
  [[nodiscard]] Tokens leased(Host& host) const;
  void change_leased(int64_t change, Host& host);
  void recall_if_due(Host& host);

  std::atomic<int64_t> refilled_at_ns_;
  std::atomic<int64_t> recalled_at_ns_;
  /// The lease generation in the top 16 bits, so that a recall writes all leases off at once.
  std::atomic<uint64_t> leased_;
  std::atomic<uint32_t> resets_;
  std::atomic<uint32_t> era_;
};

}  // namespace weir::labmods
