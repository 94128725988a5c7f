// The hot path. A lease lets one thread repeat a request without asking any module: it holds a classification that is
// still valid and a few tokens. Freestanding, and safe against the thread's own signal handlers.
#pragma once

#include "guest/arch/cpu.hpp"
#include "guest/inline/executor.hpp"

namespace weir {

/// Identifies the modules and channels that a file's reads, or its writes, go through in all its stacks. The top bit is
/// always set, so the interposer can give small numbers other meanings.
using RouteKey = uint64_t;
inline constexpr RouteKey route_bit = 1ULL << 63U;
/// Set as well if the door must tell the lease's observer of each call.
inline constexpr RouteKey observed_bit = 1ULL << 62U;
constexpr bool is_observed(RouteKey route) { return (route & observed_bit) != 0; }

struct alignas(cpu::largest_tls_alignment) Lease {
  static constexpr size_t max_stacks = 3;

  struct Stamp {
    const std::atomic<uint32_t>* generation = nullptr;
    CounterShard* shard = nullptr;
    CounterShard* common = nullptr;
    uint32_t seen = 0;

    [[nodiscard]] bool holds() const { return generation->load(std::memory_order_relaxed) == seen; }
  };

  RouteKey key = 0;
  int64_t bytes_left = 0;
  int32_t calls_left = 0;
  uint32_t least_size = 0;
  uint32_t size_span = 0;
  uint32_t stack_count = 0;
  std::array<Stamp, max_stacks> stamps{};
  Cost amount{};

  /// All of it outlasts the stack's epoch.
  struct Observer {
    Observe observe = nullptr;
    std::span<std::byte> shared{};
    TickScale ticks{};
  };
  Observer observer{};

  [[nodiscard]] bool is_current() const {
    if (!stamps[0].holds()) return false;
    for (size_t index = 1; __builtin_expect(index < stack_count, 0); ++index) {
      if (!stamps[index].holds()) return false;
    }
    return true;
  }
};

/// One thread's leases.
class LeaseCache {
 public:
  /// The largest call that a lease covers.
  static constexpr Bytes largest_call = 1_MiB;

  /// Pays for a call from the lease for `key`, which must have `route_bit`; null if the stacks must be asked.
  [[gnu::always_inline]] Lease* spend(RouteKey key, uint64_t size) {
    Lease& lease = leases_[key % lease_count];
    if (lease.key != key || size - lease.least_size > lease.size_span ||
        static_cast<int64_t>(size) > lease.bytes_left || lease.calls_left <= 0 || !lease.is_current()) [[unlikely]] {
      return nullptr;
    }
    lease.bytes_left -= static_cast<int64_t>(size);
    --lease.calls_left;
    return &lease;
  }

  /// Counts the call that `spend` paid for.
  [[gnu::always_inline]] void settle(Lease& lease, RouteKey key, Op op, uint64_t size, int64_t result) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const uint64_t moved = result > 0 ? static_cast<uint64_t>(result) : 0;
    if (lease.key == key) [[likely]] {
      lease.bytes_left += static_cast<int64_t>(size - moved);
    }
    // Had a signal handler replaced the lease during the call, the count would go to the handler's channel.
    count(lease.stamps[0], op, moved);
    for (size_t index = 1; __builtin_expect(index < lease.stack_count, 0); ++index)
      count(lease.stamps[index], op, moved);
  }

  /// Pays for a metadata call, and counts it. False if the stacks must be asked.
  [[gnu::always_inline]] bool spend_on_metadata(RouteKey key) {
    Lease& lease = leases_[metadata_lease];
    if (lease.key != key || lease.calls_left <= 0 || !lease.is_current()) return false;
    --lease.calls_left;
    for (const Lease::Stamp& stamp : std::span{lease.stamps}.first(lease.stack_count)) {
      // The common shard is their first member.
      reinterpret_cast<ChannelCounters*>(stamp.common)->metadata_calls.fetch_add(1, std::memory_order_relaxed);
    }
    return true;
  }

  /// After a call that went through `traversals` without waiting: takes a lease for more calls like it. Returns the
  /// route's key, or 0. `spent` is set to what was used of the lease that this one replaces.
  RouteKey renew(std::span<InlineTraversal> traversals, Clock& clock, Cost* spent = nullptr);

  /// The key of a lease for reads, or writes, that pass this stack and no other; 0 if the thread holds none.
  [[nodiscard]] RouteKey route_through(const StackView& stack, Op op) const {
    for (auto index = static_cast<size_t>(op); index < lease_count; index += 2) {
      const Lease& lease = leases_[index];
      if (lease.key != 0 && lease.stack_count == 1 && lease.stamps[0].generation == &stack.header().generation &&
          lease.is_current())
        return lease.key;
    }
    return 0;
  }

  /// Drops all leases, for a new process or a new context. The limits write off the unused tokens by themselves.
  void clear();

 private:
  static constexpr size_t lease_count = 8;
  /// Metadata has a slot of its own, so that it never evicts a file's lease.
  static constexpr size_t metadata_lease = lease_count;

  [[gnu::always_inline]] void count(const Lease::Stamp& stamp, Op op, uint64_t moved) const {
    if (stamp.shard->owner.load(std::memory_order_relaxed) == owner_) [[likely]] {
      CounterShard::Direction& own = stamp.shard->moved[static_cast<size_t>(op)];
      cpu::add_as_owner(own.calls, 1);
      cpu::add_as_owner(own.bytes, moved);
    } else {
      CounterShard::Direction& common = stamp.common->moved[static_cast<size_t>(op)];
      common.calls.fetch_add(1, std::memory_order_relaxed);
      common.bytes.fetch_add(moved, std::memory_order_relaxed);
    }
  }

  void issue(Lease& lease, RouteKey key, std::span<InlineTraversal> traversals, Cost wanted, Clock& clock);
  CounterShard* claim_shard(std::span<CounterShard> shards, Instant now) const;

  std::array<Lease, lease_count + 1> leases_{};
  uint64_t owner_ = 0;
  bool is_renewing_ = false;
};

}  // namespace weir
