// Callers whose requests matched no rule. Freestanding.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <weir/hash.hpp>
#include <weir/request.hpp>

namespace weir {

/// A module that classifies may declare `using Shared = UnmatchedCallers`. The control API then reports these callers.
struct UnmatchedCallers {
  /// One entry for each combination of user, job and program.
  struct Entry {
    std::atomic<uint64_t> key;
    /// 0 until the rest of the entry is written.
    std::atomic<int64_t> first_seen_ns;
    std::atomic<int64_t> last_seen_ns;
    uint32_t user;
    uint32_t pid;
    std::array<char, 64> job;
    std::array<char, 32> program;
  };

  /// An entry that has not been seen for this long may be reused for another caller.
  static constexpr Duration memory = 1min;

  /// Records the caller, and returns when it was first seen. Returns nothing if the table has no room.
  std::optional<Instant> note(const Caller& caller, Instant now) {
    const int64_t now_ns = now.time_since_epoch().count();
    const uint64_t key = mix(mix(caller.user, caller.job), caller.program) | 1U;
    Entry* oldest = &entries[key / 2 % entries.size()];
    for (size_t probe = 0; probe < 8; ++probe) {
      Entry& entry = entries[(key / 2 + probe) % entries.size()];
      if (entry.key == key) {
        // Written rarely, so that busy threads do not contend for the cache line.
        if (now_ns - entry.last_seen_ns > Duration{100ms}.count()) entry.last_seen_ns = now_ns;
        const int64_t first_ns = entry.first_seen_ns;
        if (first_ns == 0) fill(entry, caller, now_ns);
        return Instant{Duration{first_ns == 0 ? now_ns : std::min(first_ns, now_ns)}};
      }
      if (entry.last_seen_ns < oldest->last_seen_ns) oldest = &entry;
    }
    int64_t last_ns = oldest->last_seen_ns;
    if (last_ns != 0 && now_ns - last_ns < memory.count()) return std::nullopt;
    if (!oldest->last_seen_ns.compare_exchange_strong(last_ns, now_ns)) return now;
    oldest->first_seen_ns = 0;
    oldest->key = key;
    fill(*oldest, caller, now_ns);
    return now;
  }

  std::array<Entry, 128> entries;

 private:
  static void fill(Entry& entry, const Caller& caller, int64_t now_ns) {
    entry.user = caller.user;
    entry.pid = caller.pid;
    entry.job = {};
    entry.program = {};
    std::copy_n(caller.job.begin(), std::min(caller.job.size(), entry.job.size()), entry.job.begin());
    std::copy_n(caller.program.begin(), std::min(caller.program.size(), entry.program.size()), entry.program.begin());
    entry.first_seen_ns = now_ns;
  }
};

}  // namespace weir
