// Which worker serves which queue: a pure function of what was measured.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <weir/units.hpp>

namespace weir {

enum class Policy : uint8_t { dynamic, round_robin };
constexpr std::array<const char*, 2> option_names(Policy /*unused*/) { return {"dynamic", "round_robin"}; }

/// A queue whose requests take a worker longer than this delays those beside it.
inline constexpr Duration heavy_request_time = 50us;

struct QueueLoad {
  /// The share of one worker's time that it takes.
  double load = 0;
  bool is_heavy = false;
  uint32_t worker = 0;
};

/// The dynamic policy. Light queues get the first workers and heavy ones the last, each kind as few as its load needs.
/// A queue moves only if its worker is not of its kind, or if that evens the load out.
void assign(std::span<QueueLoad> queues, uint32_t worker_count);

}  // namespace weir
