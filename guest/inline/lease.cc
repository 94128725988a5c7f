#include "guest/inline/lease.hpp"

#include <algorithm>
#include <weir/hash.hpp>

namespace weir {
namespace {

// A lease starts small and grows with use, so a short-lived thread takes little with it when it ends.
constexpr uint64_t first_lease_calls = 4;
constexpr uint64_t most_lease_calls = 4096;
constexpr Bytes least_bytes_a_call = 4_KiB;

/// A lane that has not been claimed again for this long may be taken over. Its owner is most likely gone; if not,
/// it notices before its next add.
constexpr Duration lane_idle_time = 20ms;

RouteKey key_of(std::span<const Passage> passages) {
  if (passages.empty() || passages.size() > Pass::max_stacks) return 0;
  uint64_t key = 0;
  for (const Passage& passage : passages) {
    const uint64_t route = passage.route_key();
    if (route == 0 || passage.sizes().least > passage.sizes().most) return 0;
    key = mix(key, route);
  }
  // The lowest bit keeps a file's reads and its writes in different places of the book.
  return route_bit | key << 1U | static_cast<uint64_t>(passages.front().request().op);
}

}  // namespace

RouteKey PassBook::renew(std::span<Passage> passages, Clock& clock, Cost* spent) {
  const RouteKey key = key_of(passages);
  if (key == 0 || is_renewing_) return key;
  Pass& pass = passes_[is_metadata(passages.front().request().op) ? metadata_pass : key % pass_count];
  const Bytes size = passages.front().request().size;
  const bool is_held = pass.key == key && pass.is_current();
  if (is_held && pass.calls_left > 0 && pass.bytes_left >= static_cast<int64_t>(size.count)) return key;

  is_renewing_ = true;
  const Cost unused{Bytes{static_cast<uint64_t>(std::max<int64_t>(pass.bytes_left, 0))},
                    static_cast<uint64_t>(std::max(pass.calls_left, 0))};
  if (spent != nullptr && pass.key == key && unused.bytes <= pass.lease.bytes) {
    *spent = {pass.lease.bytes - unused.bytes, pass.lease.calls - unused.calls};
  }
  pass.key = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  uint64_t calls = first_lease_calls;
  if (is_held) {
    for (Passage& passage : passages) passage.refund(clock, unused, pass.lease);
    calls = std::clamp(pass.lease.calls * 4, first_lease_calls, most_lease_calls);
  }
  issue(pass, key, passages, {Bytes{calls * std::max(size, least_bytes_a_call).count}, calls}, clock);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  is_renewing_ = false;
  return key;
}

void PassBook::issue(Pass& pass, RouteKey key, std::span<Passage> passages, Cost wanted, Clock& clock) {
  std::array<uint32_t, Pass::max_stacks> generations{};
  SizeRange sizes{.most = largest_call};
  for (size_t index = 0; Passage & passage : passages) {
    // Read before the modules look at their rates, so that a change in between voids the pass.
    generations[index++] = passage.stack().header().generation.load(std::memory_order_acquire);
    if (!passage.stack().is_current()) return;
    wanted = passage.spare(clock, wanted);
    sizes = {std::max(sizes.least, passage.sizes().least), std::min(sizes.most, passage.sizes().most)};
  }
  if (wanted.calls == 0 || wanted.bytes < std::max(1_B, passages.front().request().size) || sizes.least > sizes.most) {
    return;
  }

  const Instant now = clock.now();
  if (owner_ == 0) owner_ = mix(reinterpret_cast<uintptr_t>(this), uint64_t(now.time_since_epoch().count())) | 1U;
  for (size_t index = 0; Passage & passage : passages) {
    const StackView& stack = passage.stack();
    const ChannelId channel = passage.request().channel;
    passage.lend(clock, wanted);
    Lane* common = &stack.counters(channel).common;
    Lane* lane = claim_lane(stack.lanes(channel), now);
    pass.stamps[index] = {&stack.header().generation, lane != nullptr ? lane : common, common, generations[index]};
    ++index;
  }
  pass.stack_count = static_cast<uint32_t>(passages.size());
  pass.lease = wanted;
  pass.bytes_left = static_cast<int64_t>(wanted.bytes.count);
  pass.calls_left = static_cast<int32_t>(wanted.calls);
  pass.least_size = static_cast<uint32_t>(sizes.least.count);
  pass.size_span = static_cast<uint32_t>((sizes.most - sizes.least).count);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  pass.key = key;
}

Lane* PassBook::claim_lane(std::span<Lane> lanes, Instant now) const {
  const int64_t now_ns = now.time_since_epoch().count();
  for (size_t probe = 0; probe < lanes.size(); ++probe) {
    Lane& lane = lanes[((owner_ >> 1U) + probe) % lanes.size()];
    uint64_t owner = lane.owner.load(std::memory_order_relaxed);
    const bool is_free =
        owner == 0 || now_ns - lane.claimed_at_ns.load(std::memory_order_relaxed) > lane_idle_time.count();
    if (owner != owner_ && !is_free) continue;
    lane.claimed_at_ns.store(now_ns, std::memory_order_relaxed);
    if (owner == owner_ || lane.owner.compare_exchange_strong(owner, owner_)) return &lane;
  }
  return nullptr;
}

void PassBook::clear() {
  for (Pass& pass : passes_) pass.key = 0;
  owner_ = 0;
  is_renewing_ = false;
}

}  // namespace weir
