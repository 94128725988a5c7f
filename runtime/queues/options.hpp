// How a runtime serves its queued stacks.
#pragma once

#include <vector>

#include "runtime/queues/assignment.hpp"

namespace weir {

inline constexpr uint32_t max_workers = 64;

struct QueuedOptions {
  /// 0 means one for each core, but from 2 to 8.
  uint32_t workers = 0;
  Policy policy = Policy::dynamic;
  /// Worker N is pinned to the Nth of these, round and round. None means no pinning.
  std::vector<uint32_t> cpus{};
  Duration grant_deadline = 1s;

  // Any one user but the runtime's own and root may have half of each.
  uint32_t max_clients = 1024;
  uint32_t max_queues = 4096;
  Bytes max_memory = 2_GiB;

  /// Fewer than the kernel allows make it work as on a kernel without futex_waitv.
  size_t most_futex_words = SIZE_MAX;
  /// Whether clients are other processes, which could cut a segment short under the runtime.
  bool guards_segments = true;
};

}  // namespace weir
