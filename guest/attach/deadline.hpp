// How long a client waits for a runtime that shows no sign of life.
#pragma once

#include <algorithm>

#include "guest/shared/layout.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::guest {

class Deadline {
 public:
  /// A wait is cut into sleeps of at most this.
  static constexpr Duration longest_sleep = 500ms;

  /// With `names`, the time starts again whenever that runtime's heartbeat changes.
  explicit Deadline(Duration timeout, const NamespaceSegment* names = nullptr)
      : timeout_{timeout}, names_{names}, heartbeat_{heartbeat()}, looked_at_{machine_clock().now()} {}

  /// A long gap between two checks counts as one sleep, since it may be this process that was stopped.
  bool has_passed() {
    const Instant now = machine_clock().now();
    silence_ += std::min<Duration>(now - std::exchange(looked_at_, now), longest_sleep + 100ms);
    if (const uint32_t latest = heartbeat(); std::exchange(heartbeat_, latest) != latest) silence_ = 0s;
    return silence_ >= timeout_;
  }

 private:
  [[nodiscard]] uint32_t heartbeat() const {
    return names_ != nullptr ? heartbeat_of(*names_).load(std::memory_order_relaxed) : 0;
  }

  Duration timeout_;
  const NamespaceSegment* names_;
  uint32_t heartbeat_;
  Instant looked_at_;
  Duration silence_{};
};

}  // namespace weir::guest
