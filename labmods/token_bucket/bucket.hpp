// A token bucket's arithmetic: lock-free, in shared memory, and it never sleeps.
//
// There are two counters, both modulo 2^64: the tokens `supplied` by time and the tokens `taken` by requests. A request
// adds its cost to `taken`. The sum is its ticket, and it may go once `supplied` reaches the ticket. So the queue is
// fair, a new rate applies to requests that already wait, and a dead client leaves only its ticket behind.
#pragma once

#include <atomic>
#include <cstdint>
#include <weir/context.hpp>

namespace weir::labmods {

using Tokens = uint64_t;

/// Fine enough to express a rate of 0.001 calls a second. A byte costs one token.
inline constexpr Tokens tokens_per_call = 1U << 20U;

/// A rate and a burst, which the runtime writes. Several buckets may read the same Limit.
struct Limit {
  static constexpr Tokens unlimited = 0;
  static constexpr Tokens paused = UINT64_MAX;

  std::atomic<Tokens> rate;
  std::atomic<Tokens> burst;
  /// The rate that applied until `changed_at_ns`, so that a rate change neither adds nor removes earned tokens.
  std::atomic<Tokens> earlier_rate;
  std::atomic<int64_t> changed_at_ns;
  /// Incremented to void all tickets if the rate drops so far that tickets sized for the old rate would block others.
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
  /// The tokens available; negative while requests wait.
  [[nodiscard]] int64_t level() const { return lead(supplied_.load(), taken_.load()); }
  Tokens take(Tokens tokens) { return taken_.fetch_add(tokens) + tokens; }
  /// The tokens that must still be supplied before `ticket` may go.
  [[nodiscard]] int64_t shortfall(Tokens ticket) const { return lead(ticket, supplied_.load()); }
  void give(Tokens tokens) { supplied_.fetch_add(tokens); }
  void cancel(Tokens ticket, Tokens tokens);
  /// Adds `tokens`, and then clamps the level to the bounds. Returns true if the level reached `most`.
  bool add_within(Tokens tokens, int64_t least, int64_t most);

 private:
  std::atomic<Tokens> supplied_;
  std::atomic<Tokens> taken_;
};

class Bucket : public TicketQueue {
 public:
  /// Adds the tokens earned since the last refill. Call it before `level`, which may otherwise exceed the burst.
  void refill(const Limit& limit, Host& host);
  /// Keeps a bucket that has never been used from starting full.
  void start_empty(Instant now);
  /// Incremented whenever the bucket is found full, or is reset.
  [[nodiscard]] uint32_t era() const { return era_.load(); }

  // Leased tokens count against the burst, so idle threads together cannot hoard more than one burst.
  [[nodiscard]] Tokens spare(const Limit& limit, Host& host) const;
  void lend(Tokens tokens, Host& host);
  void end_lease(Tokens tokens, Host& host);

 private:
  [[nodiscard]] Tokens leased(Host& host) const;
  void change_leased(int64_t change, Host& host);
  void recall_if_due(Host& host);

  std::atomic<int64_t> refilled_at_ns_;
  std::atomic<int64_t> recalled_at_ns_;
  /// The leased tokens, with the lease generation in the top 16 bits, so that a recall voids all leases at once.
  std::atomic<uint64_t> leased_;
  std::atomic<uint32_t> resets_;
  std::atomic<uint32_t> era_;
};

}  // namespace weir::labmods
