// Latencies, and what each process moves. They are gathered only while somebody watches. Spending a lease gathers
// nothing: the call that renews the lease reports all that it covered. Freestanding.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <weir/request.hpp>

namespace weir {

struct Activity {
  /// Four for each doubling, from 128 ns.
  static constexpr size_t bucket_count = 128;

  static constexpr size_t bucket_of(Duration latency) {
    const auto steps = static_cast<uint64_t>(std::max<int64_t>(latency.count() / 32, 4));
    const auto doublings = static_cast<size_t>(std::bit_width(steps)) - 3;
    return std::min(doublings * 4 + (steps >> doublings) - 4, bucket_count - 1);
  }
  static constexpr Duration top_of(size_t bucket) { return Duration{int64_t(bucket % 4 + 5) * 32 << (bucket / 4)}; }

  // A `key` is the channel or the pid, plus one; 0 is a free place.
  struct Latencies {
    std::atomic<uint32_t> key;
    std::array<std::atomic<uint32_t>, bucket_count> calls;
  };
  struct alignas(64) Process {
    std::atomic<uint32_t> key;
    ChannelId channel;
    std::atomic<uint64_t> bytes;
    std::atomic<uint64_t> calls;
    std::atomic<int64_t> seen_at_ns;
    std::array<char, 32> program;
  };

  [[nodiscard]] bool is_watched() const { return watched_until_ns.load(std::memory_order_relaxed) != 0; }

  /// Adds calls that each took about `latency`.
  void note(const Request& request, Cost moved, Duration latency, Instant now) {
    const int64_t now_ns = now.time_since_epoch().count();
    if (int64_t until_ns = watched_until_ns; now_ns > until_ns) {
      watched_until_ns.compare_exchange_strong(until_ns, 0);
      return;
    }
    Latencies* place = place_for(channels, static_cast<uint32_t>(request.channel) + 1);
    // A channel that a `per` rule has made falls back on its parent's place.
    if (place == nullptr && request.options_channel != request.channel) {
      place = place_for(channels, static_cast<uint32_t>(request.options_channel) + 1);
    }
    if (place != nullptr) {
      place->calls[bucket_of(latency)].fetch_add(static_cast<uint32_t>(moved.calls), std::memory_order_relaxed);
    }
    if (const int64_t until_ns = processes_until_ns; until_ns != 0 && now_ns > until_ns) return;
    Process* own = request.caller != nullptr ? place_for(processes, request.caller->pid + 1) : nullptr;
    if (own == nullptr) return;
    const std::string_view name = request.caller->program;
    for (size_t at = 0; at < own->program.size(); ++at) own->program[at] = at < name.size() ? name[at] : '\0';
    own->channel = request.channel;
    own->seen_at_ns.store(now_ns, std::memory_order_relaxed);
    own->bytes.fetch_add(moved.bytes.count, std::memory_order_relaxed);
    own->calls.fetch_add(moved.calls, std::memory_order_relaxed);
  }

  /// The first client to find that this time has passed sets it to 0, so the runtime needs no timer.
  std::atomic<int64_t> watched_until_ns;
  /// Unless it is 0, only latencies are gathered after this time.
  std::atomic<int64_t> processes_until_ns;
  alignas(64) std::array<Latencies, 48> channels;
  std::array<Process, 64> processes;

 private:
  /// The runtime frees places, so a key may lie beyond a free one.
  template <class Entry, size_t size>
  static Entry* place_for(std::array<Entry, size>& table, uint32_t key) {
    for (const uint32_t wanted : {key, 0U}) {
      for (size_t probe = 0; probe < size; ++probe) {
        Entry& entry = table[(key + probe) % size];
        uint32_t found = entry.key.load(std::memory_order_relaxed);
        if (found == wanted && (found == key || entry.key.compare_exchange_strong(found, key))) return &entry;
        if (found == key) return &entry;
      }
    }
    return nullptr;
  }
};

}  // namespace weir
