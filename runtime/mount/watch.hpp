// What the runtime learns by looking at a stack more than once.
#pragma once

#include "runtime/mount/device_use.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/settings.hpp"

namespace weir {

class Watch {
 public:
  /// `{"latencies": [{"channel", "buckets": [[nanoseconds, calls]]}], "processes": [...]}`, as counts that only grow.
  /// Has clients go on gathering them for a few seconds.
  Value activity(const MountedStack& stack, Instant now);

  /// `[{"channel", "waiting", "queue_size"}]`: the channels in which more requests wait than their size allows.
  /// `waiting` is a mean over a second or more: a client may die at any moment, so no count of waiters would hold.
  Value backlogs(const MountedStack& stack, const Settings& settings, Instant now);

  /// Frees the idle channels that `per` rules made, once half of all are taken. Returns when to call again.
  Instant reclaim(MountedStack& stack, const Settings& settings, Instant now);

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
