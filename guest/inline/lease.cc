#include "guest/inline/lease.hpp"

#include <algorithm>
#include <weir/hash.hpp>

namespace weir {
namespace {

// A lease starts small and grows with use, so a short-lived thread takes little with it when it ends.
constexpr uint64_t first_lease_calls = 4;
constexpr uint64_t most_lease_calls = 4096;
constexpr Bytes least_bytes_a_call = 4_KiB;
/// Spending reads no clock, so this is the most that a thread can spend after an overlay has expired unnoticed.
constexpr Cost most_under_overlay{8_MiB, 256};

/// A shard that has not been claimed again for this long may be taken over. Its owner is most likely gone; if not,
/// it notices before its next add.
constexpr Duration shard_idle_time = 20ms;
/// A daemon recalls leases each second, so a busy thread claims its shard that often. The history knows exactly what a
/// thread has spent only while it keeps its shard, so shards that have been idle for longer are taken first.
constexpr Duration shard_abandoned_time = 2s;

RouteKey key_of(std::span<const InlineTraversal> traversals) {
  if (traversals.empty() || traversals.size() > Lease::max_stacks) return 0;
  uint64_t key = 0;
  size_t observers = 0;
  for (const InlineTraversal& traversal : traversals) {
    traversal.each_observer([&](Observe /*observe*/, std::span<std::byte> /*shared*/) { ++observers; });
    if (observers > 1) return 0;
    const uint64_t route = traversal.route_key();
    if (route == 0 || traversal.sizes().least > traversal.sizes().most) return 0;
    key = mix(key, route);
  }
  // The lowest bit keeps a file's reads and its writes in different slots of the cache.
  return route_bit | (observers > 0 ? observed_bit : 0) | (key << 1U & ~observed_bit) |
         static_cast<uint64_t>(traversals.front().request().op);
}

}  // namespace

RouteKey LeaseCache::renew(std::span<InlineTraversal> traversals, Clock& clock, Cost* spent) {
  const RouteKey key = key_of(traversals);
  if (key == 0 || is_renewing_) return key;
  Lease& lease = leases_[is_metadata(traversals.front().request().op) ? metadata_lease : key % lease_count];
  const Bytes size = traversals.front().request().size;
  const bool is_held = lease.key == key && lease.is_current();
  if (is_held && lease.calls_left > 0 && lease.bytes_left >= static_cast<int64_t>(size.count)) return key;

  is_renewing_ = true;
  const Cost unused{Bytes{static_cast<uint64_t>(std::max<int64_t>(lease.bytes_left, 0))},
                    static_cast<uint64_t>(std::max(lease.calls_left, 0))};
  if (spent != nullptr && lease.key == key && unused.bytes <= lease.amount.bytes) {
    *spent = {lease.amount.bytes - unused.bytes, lease.amount.calls - unused.calls};
  }
  lease.key = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  uint64_t calls = first_lease_calls;
  if (is_held) {
    for (InlineTraversal& traversal : traversals) traversal.refund(clock, unused, lease.amount);
    calls = std::clamp(lease.amount.calls * 4, first_lease_calls, most_lease_calls);
  }
  issue(lease, key, traversals, {Bytes{calls * std::max(size, least_bytes_a_call).count}, calls}, clock);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  is_renewing_ = false;
  return key;
}

void LeaseCache::issue(Lease& lease, RouteKey key, std::span<InlineTraversal> traversals, Cost wanted, Clock& clock) {
  std::array<uint32_t, Lease::max_stacks> generations{};
  SizeRange sizes{.most = largest_call};
  for (size_t index = 0; InlineTraversal & traversal : traversals) {
    // Read before the modules look at their rates, so that a change in between ends the lease.
    generations[index++] = traversal.stack().header().generation.load(std::memory_order_acquire);
    if (!traversal.is_current()) return;
    if (traversal.stack().overlay_ends() != Instant::max()) {
      wanted = {std::min(wanted.bytes, most_under_overlay.bytes), std::min(wanted.calls, most_under_overlay.calls)};
    }
    wanted = traversal.spare(clock, wanted);
    sizes = {std::max(sizes.least, traversal.sizes().least), std::min(sizes.most, traversal.sizes().most)};
  }
  if (wanted.calls == 0 || wanted.bytes < std::max(1_B, traversals.front().request().size) ||
      sizes.least > sizes.most) {
    return;
  }

  const Instant now = clock.now();
  if (owner_ == 0) owner_ = mix(reinterpret_cast<uintptr_t>(this), uint64_t(now.time_since_epoch().count())) | 1U;
  for (size_t index = 0; InlineTraversal & traversal : traversals) {
    const StackView& stack = traversal.stack();
    traversal.each_observer([&](Observe observe, std::span<std::byte> shared) {
      lease.observer = {observe, shared, stack.extension().ticks};
    });
    const ChannelId channel = traversal.request().channel;
    traversal.lend(clock, wanted);
    CounterShard* common = &stack.counters(channel).common;
    CounterShard* shard = claim_shard(stack.shards(channel), now);
    stack.note_lease(traversal.request(), wanted, shard);
    lease.stamps[index] = {&stack.header().generation, shard != nullptr ? shard : common, common, generations[index]};
    ++index;
  }
  lease.stack_count = static_cast<uint32_t>(traversals.size());
  lease.amount = wanted;
  lease.bytes_left = static_cast<int64_t>(wanted.bytes.count);
  lease.calls_left = static_cast<int32_t>(wanted.calls);
  lease.least_size = static_cast<uint32_t>(sizes.least.count);
  lease.size_span = static_cast<uint32_t>((sizes.most - sizes.least).count);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  lease.key = key;
}

CounterShard* LeaseCache::claim_shard(std::span<CounterShard> shards, Instant now) const {
  const int64_t now_ns = now.time_since_epoch().count();
  for (size_t probe = 0; probe < 2 * shards.size(); ++probe) {
    const Duration idle_time = probe < shards.size() ? shard_abandoned_time : shard_idle_time;
    CounterShard& shard = shards[((owner_ >> 1U) + probe) % shards.size()];
    uint64_t owner = shard.owner.load(std::memory_order_relaxed);
    const bool is_free = owner == 0 || now_ns - shard.claimed_at_ns.load(std::memory_order_relaxed) > idle_time.count();
    if (owner != owner_ && !is_free) continue;
    shard.claimed_at_ns.store(now_ns, std::memory_order_relaxed);
    if (owner == owner_ || shard.owner.compare_exchange_strong(owner, owner_)) return &shard;
  }
  return nullptr;
}

void LeaseCache::clear() {
  for (Lease& lease : leases_) lease.key = 0;
  owner_ = 0;
  is_renewing_ = false;
}

}  // namespace weir
