// Turns two answers of `activity` into the rates between them.
#pragma once

#include <optional>
#include <weir/value.hpp>

namespace weir::cli {

/// `{"seconds", "stacks": [{"mount", "limits", "channels": [...], "processes": [...]}]}`, with rates a second, the mean
/// number of waiting requests and latency percentiles. Channels and processes are in order, the busiest first.
Value rates_between(const Value& before, const Value& after);

/// "1.4 MiB/s".
std::string rate_text(double bytes_per_second);
/// The limit that `rates` come closest to, as "50.0 MiB/s", and the part of that limit which they use.
std::optional<std::pair<std::string, double>> nearest_limit(const Value& limits, const Value& rates);

}  // namespace weir::cli
