// Turns a stack's counters, which clients write, into what each consumer has used since the last reading.
#pragma once

#include "runtime/mount/history.hpp"
#include "runtime/mount/mounted_stack.hpp"

namespace weir {

class UsageMeter {
 public:
  explicit UsageMeter(std::shared_ptr<const RecordedStack> stack) : stack_{std::move(stack)} {}

  /// A channel's consumers add up to exactly what its counters grew by, less the counts that it has inherited.
  Consumption read(const MountedStack& stack, Instant now);
  /// Makes room in the table of callers. Leases must have been recalled since those callers were last busy.
  void free_idle_callers(const StackView& view, Instant now);

 private:
  struct Channel {
    ChannelId id;
    Usage total;
  };
  using Channels = std::map<std::string, Channel>;

  /// What is known of one entry of the table of callers.
  struct Entry {
    uint64_t key = 0;
    Instant busy_at{};
    std::optional<ChannelId> channel;
    Consumer name;
    /// How much of the entry's total has been attributed, and how much more it had at the last reading.
    Usage attributed{};
    Usage pending{};
    Usage leased{};
  };
  /// What an entry has gained since the last reading.
  struct Claim {
    Entry* entry;
    Usage counted{};
    Usage leased{};
    Usage granted{};
  };

  std::map<std::string, Usage> growth_of(const Channels& channels) const;
  std::vector<Claim> read_callers(const StackView& view, const Channels& channels, Instant now);
  static uint64_t divide(uint64_t grown, size_t index, std::vector<Claim*>& claims);

  std::shared_ptr<const RecordedStack> stack_;
  /// Only those that have counted anything.
  Channels channels_;
  /// By index. Only those that have ever been used.
  std::map<size_t, Entry> entries_;
};

}  // namespace weir
