// The start, change or stop of a queued stack, as other threads see it.
#pragma once

#include <atomic>
#include <string>
#include <weir/units.hpp>

namespace weir {

/// Deadlines count from the last progress, so a large store may take as long as it needs to recover.
struct Transition {
  /// Then requests that wait in a linked stack are cancelled.
  static constexpr Duration link_timeout = 1s;
  /// Then the modules' own requests skip limits, and a stack that stops cancels every request that is delayed.
  static constexpr Duration delay_timeout = 3s;
  /// Then a start or a change is cancelled.
  static constexpr Duration start_timeout = 30s;
  /// Then even cancelling has not helped: a device or a module hangs.
  static constexpr Duration stuck_after = start_timeout + 2s;

  [[nodiscard]] Duration stalled_for(Instant now) const { return now - advanced_at.load(); }

  std::atomic<bool> is_cancelled = false;
  /// When a module last sent a request, started or stopped.
  std::atomic<Instant> advanced_at{};
  /// Why a store could not write all that it had when it stopped. Only for whoever has seen the stop end.
  std::string stop_failure;
};

}  // namespace weir
