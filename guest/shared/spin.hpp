// How long to spin before sleeping. Freestanding.
#pragma once

#include <cstdint>

namespace weir {

/// Spinning pays only while the other side has a core of its own. After a few spins in vain they become short, but for
/// a long one now and then to find out whether that has changed.
class Spin {
 public:
  /// About 100 µs, which covers waking the other side.
  static constexpr uint64_t usual_ticks = 250'000;

  static uint64_t ticks() { return __builtin_ia32_rdtsc(); }

  /// The core, with no system call: Linux keeps its number in the limit of a segment. Not every processor has RDTSCP.
  /// Under an emulator that has no such segment, it is a number that no core has.
  static uint32_t cpu() {
    constexpr uint32_t selector = 0x7b;
    uint32_t limit = UINT32_MAX;
    asm volatile("lsl %1, %0" : "+r"(limit) : "r"(selector) : "cc");
    return limit & 0xfffU;
  }

  static void idle_for(uint64_t duration) {
    for (const uint64_t start = ticks(); ticks() - start < duration;) __builtin_ia32_pause();
  }

  /// Calls `is_ready` until it is true, or it is time to sleep.
  template <class IsReady>
  bool until(IsReady is_ready, uint64_t long_ticks = usual_ticks) {
    const bool is_long = misses_ < tolerated_misses || misses_ % probe_interval == 0;
    const uint64_t start = ticks();
    do {
      for (int look = 0; look < looks_per_reading; ++look) {
        if (is_ready()) {
          if (is_long) misses_ = 0;
          return true;
        }
        __builtin_ia32_pause();
      }
    } while (ticks() - start < (is_long ? long_ticks : short_ticks));
    ++misses_;
    return false;
  }

 private:
  /// About 2 µs.
  static constexpr uint64_t short_ticks = 5'000;
  static constexpr int looks_per_reading = 8;
  static constexpr uint32_t tolerated_misses = 4;
  static constexpr uint32_t probe_interval = 32;

  uint32_t misses_ = 0;
};

}  // namespace weir
