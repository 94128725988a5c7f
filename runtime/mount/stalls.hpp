// Tells a channel whose storage hangs from one that is idle. Counters cannot, since a call counts only when it ends.
#pragma once

#include <set>

#include "runtime/mount/mounted_stack.hpp"

namespace weir {

/// A channel is stalled while none of its calls ends, and a thread of one of its recent processes stays in one wait for
/// I/O. That comes from /proc, so it costs the calls nothing, and a process that dies leaves nothing behind.
class Stalls {
 public:
  /// Does nothing if the last look was recent.
  void look(const MountedStack& stack, Instant now);
  /// 0 unless the channel is stalled.
  [[nodiscard]] Duration of(ChannelId channel, Instant now) const;

 private:
  /// A thread, and how often it has gone to sleep.
  using Wait = std::pair<std::string, uint64_t>;
  struct Channel {
    uint64_t progress = 0;
    std::set<Wait> waits{};
    Instant since{};
    bool is_stalled = false;
  };

  /// Forgets the processes that have ended. `budget` is how many threads may still be looked at.
  static std::set<Wait> waits_in(ChannelCounters& counters, size_t& budget);

  std::map<ChannelId, Channel> channels_;
  Instant next_look_{};
};

}  // namespace weir
