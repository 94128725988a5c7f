// PAIO's control algorithm for LSM stores. A pure function.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace weir::controller {

/// The channels that the algorithm limits. The first two stall a store's writes when they fall behind.
inline constexpr std::array<std::string_view, 3> background_channels{"flush", "compaction_l0", "compaction"};

/// What the foreground leaves goes to flushes and level-0 compactions, or to deeper compactions if both are idle.
constexpr std::array<double, 3> background_rates(double capacity, double floor, double foreground, bool is_flushing,
                                                 bool is_compacting_l0) {
  const double left = std::max(capacity - foreground, floor);
  const double half = std::max(left / 2, floor);
  if (is_flushing && is_compacting_l0) return {half, half, floor};
  if (is_flushing) return {left, floor, floor};
  if (is_compacting_l0) return {floor, left, floor};
  return {floor, floor, left};
}

}  // namespace weir::controller
