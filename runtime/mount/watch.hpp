// What the runtime learns by sampling a stack's counters over time.
#pragma once

#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/settings.hpp"

namespace weir {

/// How much of what a channel moves really reaches a device, by what /proc says of its processes.
class DeviceUse {
 public:
  /// The fraction, from 0 to 1, for each channel whose `processes`, as Watch::activity lists them, have moved data
  /// since the last call. A process counts as having had no cache hits if it cannot be looked at, or once it has been
  /// seen with a file open on FUSE or another file system whose reads /proc does not count.
  std::map<std::string, double> fractions(const Value& processes);

 private:
  struct Bytes {
    double moved = 0;
    double at_device = 0;
    bool uses_uncounted_files = false;
  };

  std::map<std::string, Bytes> by_pid_;
};

class Watch {
 public:
  /// `{"latencies": [{"channel", "buckets": [[nanoseconds, calls]]}], "processes": [...]}`, as counts that only grow.
  /// Each call makes clients gather them for a few more seconds.
  Value activity(const MountedStack& stack, Instant now);

  /// `[{"channel", "waiting", "queue_size"}]`: the channels in which more requests wait than their size allows.
  /// `waiting` is a mean over a second or more: a client may die at any moment, so a count of waiters would drift.
  Value backlogs(const MountedStack& stack, const Settings& settings, Instant now);

  /// Frees the idle channels that `per` rules made, once half of their table is taken. With `keeps_configured`, a
  /// channel for which a module has options stays. Returns when to call again.
  Instant reclaim(MountedStack& stack, bool keeps_configured, Instant now);

  DeviceUse device_use;

 private:
  struct Waiting {
    Instant since;
    Duration waited;
    double mean = 0;
  };
  struct Use {
    Instant since;
    uint64_t amount;
  };

  std::map<std::string, Waiting> waiting_;
  std::map<ChannelId, Use> made_;
  std::array<Use, std::tuple_size_v<decltype(Activity::channels)>> sampled_{};
  Instant next_reclaim_{};
};

/// `[{"user", "job", "program", "pid", "first_seen_ns", "last_seen_ns"}]`, of those first seen after `since`.
Value unmatched_callers(const MountedStack& stack, Instant since);

}  // namespace weir
