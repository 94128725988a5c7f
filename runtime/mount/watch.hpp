// What the runtime learns by sampling a stack's counters over time.
#pragma once

#include "runtime/mount/latencies.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/settings.hpp"
#include "runtime/mount/stalls.hpp"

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

  /// While it is continuous, clients gather latencies even if nobody calls `activity`.
  void set_continuous(const MountedStack& stack, bool is_continuous);
  void collect_latencies(const MountedStack& stack, Instant now) { latencies_.collect(stack, now); }
  /// See LatencyCollector::histograms.
  Value histograms(const MountedStack& stack, Instant now);

  /// To be called before and after channels come or go, so that the history takes no moved counts for traffic.
  void sample_channels(Instant now) const {
    if (sample_usage) sample_usage(now);
  }
  /// A daemon's Sampler sets it.
  std::function<void(Instant now)> sample_usage;

  /// `[{"channel", "waiting", "queue_size"}]`: the channels in which more requests wait than their size allows.
  /// `waiting` is a mean over a second or more: a client may die at any moment, so a count of waiters would drift.
  Value backlogs(const MountedStack& stack, const Settings& settings, Instant now);

  /// Frees the idle channels that `per` rules made, once half of their table is taken. With `keeps_configured`, a
  /// channel for which a module has options stays. Returns when to call again.
  Instant reclaim(MountedStack& stack, bool keeps_configured, Instant now);

  DeviceUse device_use;
  Stalls stalls;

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

  void publish_times(const MountedStack& stack) const;

  std::map<std::string, Waiting> waiting_;
  std::map<ChannelId, Use> made_;
  LatencyCollector latencies_;
  Instant watched_until_{};
  bool is_continuous_ = false;
  Instant next_reclaim_{};
};

/// `[{"user", "job", "program", "pid", "first_seen_ns", "last_seen_ns"}]`, of those first seen after `since`.
Value unmatched_callers(const MountedStack& stack, Instant since);

}  // namespace weir
