// Sleeping on a word of shared memory. Freestanding.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>
#include <ctime>
#include <weir/units.hpp>

#include "guest/arch/system_call.hpp"

namespace weir {

/// Returns after `time`, on a wake or a signal, or at once if `word` is not `seen`.
inline void futex_wait(const std::atomic<uint32_t>& word, uint32_t seen, Duration time) {
  if (time <= 0s) return;
  const timespec timeout{time / 1s, (time % 1s).count()};
  system_call(SYS_futex, &word, FUTEX_WAIT, seen, &timeout);
}

/// A signal ends it early.
inline void sleep_for(Duration time) { futex_wait(std::atomic<uint32_t>{0}, 0, time); }

/// Returns how many it woke.
inline long futex_wake(const std::atomic<uint32_t>& word) { return system_call(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace weir
