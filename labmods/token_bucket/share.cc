#include "share.hpp"

#include <algorithm>
#include <bit>

namespace weir::labmods {
namespace {

constexpr unsigned size_bits = 6;

constexpr uint64_t make_order(Tokens ticket, Tokens size) { return ticket << size_bits | std::bit_width(size); }
constexpr Tokens size_of(uint64_t order) { return (1ULL << (order % (1U << size_bits))) / 2; }

int64_t shortfall_of(uint64_t order, const Bucket& bucket) {
  // `order` lacks the ticket's top bits, so shift the difference up and down to sign-extend it.
  const auto difference = static_cast<uint64_t>(bucket.shortfall(order >> size_bits));
  return static_cast<int64_t>(difference << size_bits) >> size_bits;
}

}  // namespace

void Share::catch_up(const Bucket& bucket, const Limit& limit) {
  if (const uint32_t resets = limit.resets; resets_.load() != resets && resets_.exchange(resets) != resets) {
    order_ = 0;
    add_within(0, 0, 0);
  }
  if (const uint32_t era = bucket.era(); era_.load() != era && era_.exchange(era) != era) add_within(0, INT64_MIN, 0);
}

int64_t Share::draw(Tokens ticket, Tokens own, Bucket& bucket, Tokens quantum) {
  const Tokens size = std::bit_ceil(quantum);
  for (int64_t needed = shortfall(ticket); needed > 0; needed = shortfall(ticket)) {
    uint64_t order = order_.load();
    if (order == 0) {
      const Tokens place = bucket.take(size);
      if (!order_.compare_exchange_strong(order, make_order(place, size))) bucket.cancel(place, size);
    } else if (const int64_t missing = shortfall_of(order, bucket); missing > 0) {
      // The first waiter must be awake when the channel's ticket comes due, or the channel misses its next round.
      return missing + std::max<int64_t>(0, needed - static_cast<int64_t>(own + size_of(order)));
    } else if (order_.compare_exchange_strong(order, 0)) {
      give(size_of(order));
    }
  }
  return 0;
}

}  // namespace weir::labmods
