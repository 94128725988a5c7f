// How a runtime serves its queued stacks.
#pragma once

#include <array>
#include <vector>
#include <weir/units.hpp>

namespace weir {

enum class Policy : uint8_t { dynamic, round_robin };
constexpr std::array<const char*, 2> option_names(Policy /*unused*/) { return {"dynamic", "round_robin"}; }

inline constexpr uint32_t max_workers = 64;

struct QueuedOptions {
  /// 0 means one for each core, but from 2 to 8.
  uint32_t workers = 0;
  Policy policy = Policy::dynamic;
  /// Worker N is pinned to the Nth of these, wrapping around. If it is empty, no worker is pinned.
  std::vector<uint32_t> cpus{};
  Duration grant_deadline = 1s;

  // Each user may have half of each, except root and the runtime's own user, who may have all.
  uint32_t max_clients = 1024;
  uint32_t max_queues = 4096;
  Bytes max_memory = 2_GiB;

  /// For tests: with 1, the workers behave as on a kernel without futex_waitv.
  size_t most_futex_words = SIZE_MAX;
  /// Whether clients are other processes, which could truncate a segment that the runtime has mapped.
  bool guards_segments = true;
};

}  // namespace weir
