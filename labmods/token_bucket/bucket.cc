#include "bucket.hpp"

#include <algorithm>

namespace weir::labmods {
namespace {

constexpr uint64_t ns_per_second = 1'000'000'000;
/// More than any burst or queue, and far from overflow.
constexpr Tokens plenty = 1ULL << 60U;
constexpr unsigned lease_bits = 48;
constexpr uint64_t lease_mask = (1ULL << lease_bits) - 1;
constexpr Duration recall_interval = 100ms;

/// floor(rate × time), modulo 2^64. Refills are differences of this, so rounding errors never accumulate.
Tokens supplied_by(Tokens rate, int64_t time_ns) {
  const uint64_t seconds = static_cast<uint64_t>(time_ns) / ns_per_second;
  const uint64_t rest = static_cast<uint64_t>(time_ns) % ns_per_second;
  return rate * seconds + rate / ns_per_second * rest + rate % ns_per_second * rest / ns_per_second;
}

Tokens earned(Tokens rate, int64_t from_ns, int64_t to_ns) {
  if (to_ns <= from_ns || rate == Limit::paused) return 0;
  const double estimate = static_cast<double>(rate) * static_cast<double>(to_ns - from_ns) / ns_per_second;
  if (rate == Limit::unlimited || estimate > static_cast<double>(plenty)) return plenty;
  return supplied_by(rate, to_ns) - supplied_by(rate, from_ns);
}

}  // namespace

Tokens tokens_in(Tokens rate, Duration time) { return std::max<Tokens>(1, supplied_by(rate, time.count())); }

Duration time_for(Tokens rate, Tokens tokens) {
  constexpr double longest_ns = 1e18;
  const double exact = std::min(longest_ns, static_cast<double>(tokens) * ns_per_second / static_cast<double>(rate));
  const auto whole = static_cast<int64_t>(exact);
  return Duration{static_cast<double>(whole) < exact ? whole + 1 : whole};
}

void Limit::set(Tokens new_rate, Tokens new_burst, Instant now) {
  burst = new_burst;
  const Tokens old_rate = rate;
  if (new_rate == old_rate) return;
  earlier_rate = old_rate;
  changed_at_ns = now.time_since_epoch().count();
  rate = new_rate;
  const bool is_like_before = old_rate != unlimited && new_rate != paused && new_rate >= old_rate / 4;
  if (!is_like_before) ++resets;
}

void TicketQueue::cancel(Tokens ticket, Tokens tokens) {
  // If a later ticket has been taken, `taken_` cannot be rolled back, so add the tokens to `supplied_` instead.
  if (!taken_.compare_exchange_strong(ticket, ticket - tokens)) give(tokens);
}

bool TicketQueue::add_within(Tokens tokens, int64_t least, int64_t most) {
  for (Tokens supplied = supplied_.load();;) {
    const Tokens taken = taken_.load();
    const int64_t level = std::clamp(lead(supplied + tokens, taken), least, most);
    const Tokens wanted = taken + static_cast<Tokens>(level);
    if (wanted == supplied || supplied_.compare_exchange_weak(supplied, wanted)) return level == most;
  }
}

void Bucket::refill(const Limit& limit, Host& host) {
  if (uint32_t seen = resets_.load(), resets = limit.resets.load();
      seen != resets && resets_.compare_exchange_strong(seen, resets)) {
    add_within(0, 0, INT64_MAX);
    ++era_;
  }

  // The thread that advances the timestamp adds the tokens for that time. If it dies in between, only those are lost.
  const int64_t now_ns = host.now().time_since_epoch().count();
  Tokens tokens = 0;
  if (int64_t last_ns = refilled_at_ns_.load();
      now_ns > last_ns && refilled_at_ns_.compare_exchange_strong(last_ns, now_ns)) {
    const int64_t change_ns = std::clamp(limit.changed_at_ns.load(), last_ns, now_ns);
    tokens =
        last_ns == 0 ? plenty : earned(limit.earlier_rate, last_ns, change_ns) + earned(limit.rate, change_ns, now_ns);
  }

  const Tokens burst = limit.burst;
  const Tokens lent = std::min(leased(host), burst);
  if (add_within(tokens, INT64_MIN, static_cast<int64_t>(burst - lent))) {
    ++era_;
    if (lent > 0) recall_if_due(host);
  }
}

void Bucket::start_empty(Instant now) {
  int64_t never = 0;
  refilled_at_ns_.compare_exchange_strong(never, now.time_since_epoch().count());
}

/// Threads that have exited never return their leases. A full bucket loses nothing by recalling all leases.
void Bucket::recall_if_due(Host& host) {
  const int64_t now_ns = host.now().time_since_epoch().count();
  int64_t last_ns = recalled_at_ns_.load();
  if (now_ns - last_ns > recall_interval.count() && recalled_at_ns_.compare_exchange_strong(last_ns, now_ns)) {
    host.recall_leases();
  }
}

Tokens Bucket::spare(const Limit& limit, Host& host) const {
  const Tokens burst = limit.burst;
  const Tokens budget = std::min(burst / 4, lease_mask / 2);
  const Tokens lent = leased(host);
  if (level() < static_cast<int64_t>(burst / 2) || lent >= budget) return 0;
  return std::min(budget / 4, budget - lent);
}

void Bucket::lend(Tokens tokens, Host& host) {
  change_leased(static_cast<int64_t>(tokens), host);
  take(tokens);
}

void Bucket::end_lease(Tokens tokens, Host& host) { change_leased(-static_cast<int64_t>(tokens), host); }

Tokens Bucket::leased(Host& host) const {
  const uint64_t word = leased_.load();
  if (word == 0) return 0;
  return (word & ~lease_mask) == uint64_t{host.lease_generation()} << lease_bits ? word & lease_mask : 0;
}

void Bucket::change_leased(int64_t change, Host& host) {
  const uint64_t tag = uint64_t{host.lease_generation()} << lease_bits;
  for (uint64_t word = leased_.load();;) {
    const auto before = static_cast<int64_t>((word & ~lease_mask) == tag ? word & lease_mask : 0);
    const auto after = static_cast<uint64_t>(std::clamp<int64_t>(before + change, 0, lease_mask));
    if (leased_.compare_exchange_weak(word, tag | after)) return;
  }
}

}  // namespace weir::labmods
