// Takes the latencies that clients note in a stack's few shared places, and adds them up in the runtime's own memory.
#pragma once

#include "runtime/mount/mounted_stack.hpp"

namespace weir {

class LatencyCollector {
 public:
  /// How long a channel with no calls keeps its place, and stays in `recent`.
  static constexpr Duration idle_time = 10s;
  /// Further channels share the histogram whose name is empty.
  static constexpr size_t most_histograms = 64;

  /// Empties the places, frees those that are idle, and gives one to each timed channel.
  void collect(const MountedStack& stack, Instant now);

  /// `[{"channel", "buckets": [[nanoseconds, calls]]}]`, in Activity's buckets, of the channels that are busy or timed.
  [[nodiscard]] Value recent() const;
  void forget_recent() { recent_.clear(); }

  /// The same with `sum_seconds`, since the stack was mounted. Each bucket has twice the bound of the one before, and
  /// the last, whose bound is null, has the rest. A channel that a `per` rule made counts for its parent.
  Value histograms(const MountedStack& stack);

 private:
  using Counts = std::array<uint64_t, Activity::bucket_count>;
  struct Recent {
    Counts calls{};
    Instant busy_at{};
  };
  struct Histogram {
    /// The bounds run from 2^10 ns to 2^34 ns, which is 17 s.
    static constexpr size_t first_exponent = 10;
    std::array<uint64_t, 26> calls{};
    double sum_seconds = 0;
  };

  void add(const MountedStack& stack, const std::string& channel, const Counts& calls, Instant now);
  Histogram& histogram_of(const MountedStack& stack, const std::string& channel);

  std::map<std::string, Recent> recent_;
  std::map<std::string, Histogram> histograms_;
  /// When a full table is next emptied, so that other channels get their turn.
  Instant next_turn_{};
};

}  // namespace weir
