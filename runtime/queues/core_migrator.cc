#include "runtime/queues/core_migrator.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "guest/shared/spin.hpp"

namespace weir {
namespace {

/// A client that pauses for longer than this, about 300 µs, is best served on its own core.
constexpr uint64_t longest_gap = 750'000;
constexpr uint32_t telling_wakes = 8;
/// About 1 ms and 1 s. Where no core is free, a move does not last, and they become rare.
constexpr uint64_t shortest_pause = 2'500'000;
constexpr uint64_t longest_pause = 2'500'000'000;

void leave(uint32_t cpu) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (::sched_setaffinity(0, sizeof others, &others) == 0) ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

void CoreMigrator::note_wake_from(uint32_t cpu) {
  const uint64_t now = cpu::ticks();
  const bool is_tight = now - std::exchange(woken_at_, now) < longest_gap;
  wakes_ = is_tight && static_cast<int>(cpu) == ::sched_getcpu() ? wakes_ + 1 : 0;
  if (wakes_ < telling_wakes || now - moved_at_ < pause_) return;
  const bool has_lasted = now - moved_at_ > pause_ + 2 * shortest_pause;
  pause_ = has_lasted ? shortest_pause : std::clamp(2 * pause_, shortest_pause, longest_pause);
  moved_at_ = now;
  wakes_ = 0;
  leave(cpu);
}

}  // namespace weir
