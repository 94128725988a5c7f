// What each caller of a daemon's stack does, for the daemon's history. Freestanding.
//
// Spending a lease adds nothing here. The lease's CounterShard names the caller instead, so a caller's total is its
// own `counts` plus those of the shards that name it. Only the growth of that total means anything.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <weir/hash.hpp>
#include <weir/request.hpp>

#include "guest/shared/futex.hpp"

namespace weir {

namespace counter {
/// A lease can cover those before `sync_ops`.
enum Index : uint8_t { read_bytes, write_bytes, read_ops, write_ops, meta_ops, sync_ops, wait_ns, count };

constexpr Index of_calls(Op op) {
  if (moves_data(op)) return op == Op::read ? read_ops : write_ops;
  return is_metadata(op) ? meta_ops : sync_ops;
}
constexpr Index of_bytes(Op op) { return op == Op::read ? read_bytes : write_bytes; }
}  // namespace counter

/// One user, job and program in one channel. As with a MadeChannel, whoever finds its key without `is_named` writes
/// the same name again. The runtime frees an idle entry, and leaves its counts.
struct alignas(64) CallerUsage {
  /// The first entry has no name: it counts for all callers that find no room.
  static constexpr size_t table_size = 256;

  static CallerUsage& find_or_add(std::span<CallerUsage, table_size> table, const Caller& caller, ChannelId channel) {
    constexpr size_t most_probes = 16;
    const uint64_t key = mix(mix(uint64_t{caller.user} << 32U | uint32_t(channel), caller.program), caller.job) | 1U;
    // The runtime frees entries, so the key may lie beyond a free one.
    for (const uint64_t wanted : {key, uint64_t{0}}) {
      for (size_t probe = 0; probe < most_probes; ++probe) {
        CallerUsage& entry = table[1 + ((key >> 32U) + probe) % (table_size - 1)];
        uint64_t found = entry.key.load(std::memory_order_acquire);
        const bool is_new = found == 0 && wanted == 0 && entry.key.compare_exchange_strong(found, key);
        if (!is_new && found != key) continue;
        if (is_new || entry.is_named.load(std::memory_order_acquire) == 0) entry.name(caller, channel);
        return entry;
      }
    }
    return table[0];
  }

  std::atomic<uint64_t> key;
  std::atomic<uint32_t> is_named;
  uint32_t user;
  ChannelId channel;
  /// Both are cut to fit, and padded with zeroes.
  std::array<char, 32> program;
  std::array<char, 108> job;
  std::array<std::atomic<uint64_t>, counter::count> counts;
  /// What its leases allowed. The runtime divides by this what was spent with no shard, as metadata calls are.
  std::array<std::atomic<uint64_t>, counter::sync_ops> leased;

 private:
  void name(const Caller& caller, ChannelId in) {
    const auto copy = [](std::string_view text, std::span<char> to) {
      for (size_t at = 0; at < to.size(); ++at) to[at] = at < text.size() ? text[at] : '\0';
    };
    user = caller.user;
    channel = in;
    copy(caller.program, program);
    copy(caller.job, job);
    is_named.store(1, std::memory_order_release);
  }
};
static_assert(sizeof(CallerUsage) == 256);

/// A daemon sets such a word before it stops sampling a quiet stack, and waits on it. The first caller clears it.
inline void wake_if_asleep(std::atomic<uint32_t>& is_asleep) {
  if (is_asleep.load(std::memory_order_relaxed) != 0 && is_asleep.exchange(0) != 0) [[unlikely]] {
    futex_wake(is_asleep);
  }
}

}  // namespace weir
