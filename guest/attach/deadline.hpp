// How long a client waits for a runtime that shows no sign of life.
#pragma once

#include <algorithm>

#include "guest/shared/machine_clock.hpp"
#include "guest/shared/heartbeat.hpp"

namespace weir::guest {

class Deadline {
 public:
  /// A wait is cut into sleeps of at most this.
  static constexpr Duration longest_sleep = 500ms;

  /// With `names`, the time starts again whenever that runtime's pulse changes.
  explicit Deadline(Duration patience, const NamespaceSegment* names = nullptr)
      : patience_{patience}, names_{names}, pulse_{pulse()}, looked_at_{machine_clock().now()} {}

  /// A long gap between two looks counts as one sleep, since this process may be the one that was stopped.
  bool has_passed() {
    const Instant now = machine_clock().now();
    silence_ += std::min<Duration>(now - std::exchange(looked_at_, now), longest_sleep + 100ms);
    if (const uint32_t latest = pulse(); std::exchange(pulse_, latest) != latest) silence_ = 0s;
    return silence_ >= patience_;
  }

 private:
  [[nodiscard]] uint32_t pulse() const {
    return names_ != nullptr ? pulse_of(*names_).load(std::memory_order_relaxed) : 0;
  }

  Duration patience_;
  const NamespaceSegment* names_;
  uint32_t pulse_;
  Instant looked_at_;
  Duration silence_{};
};

}  // namespace weir::guest
