// How long to spin before sleeping. Freestanding.
#pragma once

#include <cstdint>

#include "guest/arch/cpu.hpp"

namespace weir {

/// Spinning pays only while the other side has a core of its own. After a few spins have failed, they become short. Now
/// and then one is long again, to find out whether that has changed.
class Spin {
 public:
  /// Long enough to wake the other side.
  static constexpr uint64_t usual_ticks = 100 * cpu::ticks_per_microsecond;

  static void idle_for(uint64_t duration) {
    for (const uint64_t start = cpu::ticks(); cpu::ticks() - start < duration;) cpu::pause();
  }

  /// Calls `is_ready` until it is true, or it is time to sleep.
  template <class IsReady>
  bool until(IsReady is_ready, uint64_t long_ticks = usual_ticks) {
    const bool is_long = misses_ < tolerated_misses || misses_ % probe_interval == 0;
    const uint64_t start = cpu::ticks();
    do {
      for (int look = 0; look < looks_per_reading; ++look) {
        if (is_ready()) {
          if (is_long) misses_ = 0;
          return true;
        }
        cpu::pause();
      }
    } while (cpu::ticks() - start < (is_long ? long_ticks : short_ticks));
    ++misses_;
    return false;
  }

 private:
  static constexpr uint64_t short_ticks = 2 * cpu::ticks_per_microsecond;
  static constexpr int looks_per_reading = 8;
  static constexpr uint32_t tolerated_misses = 4;
  static constexpr uint32_t probe_interval = 32;

  uint32_t misses_ = 0;
};

}  // namespace weir
