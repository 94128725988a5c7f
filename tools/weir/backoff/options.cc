#include "tools/weir/backoff/options.hpp"

#include <cmath>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "controller/algorithms/latency_law.hpp"
#include "controller/device/yielding.hpp"
#include "controller/policy/amounts.hpp"

namespace weir::cli {
namespace {

/// Under --latency, the bytes of the rate that allow one call a second.
constexpr double bytes_a_data_call = 4 << 10;
constexpr double bytes_a_metadata_call = 16 << 10;

}  // namespace

Result<BackoffOptions> BackoffOptions::from(const Arguments& arguments) {
  if (arguments.has("--latency") && arguments.has("--yield"))
    return bad_input({}, "give --latency or --yield, not both");
  const Result<ByteRate> floor =
      arguments.has("--floor") ? parse_byte_rate(*arguments.value("--floor")) : controller::usual_floor;
  if (!floor || floor->is_paused())
    return bad_input({}, "--floor: {}", floor ? "it cannot be paused" : floor.error().message);
  if (!arguments.has("--latency")) return BackoffOptions{{}, *floor};
  const Result<Duration> latency = parse_duration(*arguments.value("--latency"));
  if (!latency) return bad_input({}, "--latency: {}", latency.error().message);
  if (const auto [least, most] = controller::latency_range; *latency < least || *latency > most) {
    return bad_input({}, "--latency runs from {} to {}", to_text(least), to_text(most));
  }
  return BackoffOptions{*latency, *floor};
}

Value BackoffOptions::limits_at(double rate) const {
  if (rate >= controller::full_speed) rate = controller::unbounded;
  rate = std::round(rate);
  // The same burst as for a latency of 10 ms serves --yield, which should leave no queue at all.
  const double burst = std::min(rate, controller::full_speed) *
                       controller::burst_seconds_for(controller::in_seconds(latency.value_or(10ms)));
  Value limits =
      Value::map({{"rate", to_text(ByteRate{rate})}, {"burst", to_text(Bytes{static_cast<uint64_t>(burst) + 1})}});
  if (latency) {
    limits.add("iops", to_text(CallRate{std::ceil(rate / bytes_a_data_call)}));
    limits.add("meta", to_text(CallRate{std::ceil(rate / bytes_a_metadata_call)}));
  }
  return limits;
}

double BackoffOptions::rate_for(double bytes, double data_calls, double metadata_calls) const {
  return latency ? std::max({bytes, data_calls * bytes_a_data_call, metadata_calls * bytes_a_metadata_call}) : bytes;
}

Result<Value> backoff_module(const Arguments& arguments) {
  if (arguments.has("--probe") && !arguments.has("--latency")) return bad_input({}, "--probe needs --latency");
  if (!backs_off(arguments)) {
    return arguments.has("--floor") ? bad_input({}, "--floor needs --yield or --latency") : Result<Value>{};
  }
  const BackoffOptions options = WEIR_TRY(BackoffOptions::from(arguments));
  Value module = options.limits_at(options.floor.per_second);
  module.add("id", options.module());
  module.add("type", "token_bucket");
  return module;
}

}  // namespace weir::cli
