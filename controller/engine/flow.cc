#include "controller/engine/flow.hpp"

#include <cmath>

#include "base/fields.hpp"

namespace weir::controller {
namespace {

/// A flow that waited for this part of an interval wants more.
constexpr double significant_wait = 0.1;
/// A satisfied flow gets this much more than it uses. The estimate then stays while the use is within `steady_band` of
/// it, so that steady traffic needs no new overlay.
constexpr double headroom = 1.15;
constexpr std::pair steady_band{0.8, 0.95};
/// A program that was off the processor for an interval must not lose its rate for the next.
constexpr double slowest_decay = 0.5;
/// A flow that the device slows must keep its rate for longer. Lent at once, the rate would slow it further.
constexpr double decay_seconds_on_device = 3;
constexpr unsigned intervals_until_idle = 2;
/// Bounds how far a flow whose cache hits stop can overshoot, for one interval.
constexpr double least_charged_fraction = 0.02;

Amounts amounts_between(const Counters& before, const Counters& after, const Share& share) {
  // Counters start again when a stack is mounted anew.
  const auto added = [&](double Counters::*counter) { return std::max(0.0, after.*counter - before.*counter); };
  const double read = added(&Counters::read_bytes);
  const double written = added(&Counters::write_bytes);
  const double reads = added(&Counters::read_ops);
  const double writes = added(&Counters::write_ops);
  double all = read + written;
  if (const auto& cost = share.cost) {
    all = read + reads * cost->of_call(cost->read) + written * cost->of_byte(cost->write) +
          writes * cost->of_call(cost->write);
  }
  return {all, read, written, reads + writes + added(&Counters::sync_ops), added(&Counters::meta_ops)};
}

Latencies latencies_between(const Counters& before, const Counters& after) {
  Latencies latencies;
  if (!before.calls_by_latency || !after.calls_by_latency) return latencies;
  for (const auto& [nanoseconds, calls] : *after.calls_by_latency) {
    const auto earlier = before.calls_by_latency->find(nanoseconds);
    latencies.add(nanoseconds / 1e9 * middle_of_bucket,
                  calls - (earlier != before.calls_by_latency->end() ? earlier->second : 0));
  }
  return latencies;
}

}  // namespace

Counters Counters::from(const Value& channel) {
  Counters counters{number_at(channel, "read_bytes"),   number_at(channel, "write_bytes"),
                    number_at(channel, "read_ops"),     number_at(channel, "write_ops"),
                    number_at(channel, "sync_ops"),     number_at(channel, "meta_ops"),
                    number_at(channel, "wait_seconds"), number_at(channel, "stalled_seconds")};
  if (channel.find("device_fraction") != nullptr) counters.device_fraction = number_at(channel, "device_fraction");
  return counters;
}

void Flow::observe(const Counters& counters, double seconds, const Share& share) {
  const std::optional<Counters> before = std::exchange(last_, counters);
  latencies_ = {};
  if (!before || seconds <= 0) return;
  const Amounts amounts = amounts_between(*before, counters, share);
  if (share.charge == Charge::calls || (!counters.device_fraction && amounts[all_bytes] > 0)) {
    charged_fraction_ = 1;
  } else if (counters.device_fraction) {
    // The charged fraction rises at once, and falls slowly.
    const double fraction = std::clamp(*counters.device_fraction, least_charged_fraction, 1.0);
    charged_fraction_ = std::max(fraction, charged_fraction_ * slowest_decay);
  }

  const double waited = counters.wait_seconds - before->wait_seconds;
  untaken_bytes_ += amounts[all_bytes];
  is_waiting_ = waited > 0;
  is_active_ = is_waiting_ || amounts[all_bytes] > 0;
  has_been_active_ = has_been_active_ || is_active_ || amounts != Amounts{};
  quiet_intervals_ = is_active_ || amounts != Amounts{} ? 0 : quiet_intervals_ + 1;
  const auto smooth = [&](double& mean, double latest) { mean += (latest - mean) * std::min(1.0, 2 * seconds); };
  for (const Meter meter : all_meters) {
    used_[meter] = amounts[meter] / seconds * (counts_calls(meter) ? 1 : charged_fraction_);
    smooth(smoothly_used_[meter], used_[meter]);
  }
  if (sent_marks.is_timed) latencies_ = latencies_between(*before, counters);
  // A call's latency includes its wait, which was counted as it passed.
  smooth(calls_in_service_, sent_marks.is_timed ? (latencies_.total_seconds() - waited) / seconds : 0);
  smooth(calls_waiting_, std::max(0.0, waited) / seconds);
  const bool has_waited = waited >= significant_wait * seconds;
  // One good interval after a long wait may be no more than the burst being spent.
  estimate(has_waited || (had_waited_ && waited > 0),
           waits_on_device(calls_in_service()) ? std::exp(-seconds / decay_seconds_on_device) : slowest_decay);
  had_waited_ = has_waited;
}

void Flow::estimate(bool has_waited, double decay) {
  // The counters do not say which meter caused a wait, so it is blamed on the meters nearest to their rates.
  Amounts fullness{};
  for (const Meter meter : all_meters)
    fullness[meter] = sent[meter] > 0 ? std::min(1.0, used_[meter] / sent[meter]) : 0;
  const double fullest = std::ranges::max(fullness);
  for (const Meter meter : all_meters) {
    is_held_back_[meter] = has_waited && (fullest < steady_band.first || fullness[meter] >= steady_band.first);
    double& estimate = estimate_[meter];
    if (quiet_intervals_ >= intervals_until_idle) {
      estimate = 0;
    } else if (used_[meter] < estimate * steady_band.first || used_[meter] > estimate * steady_band.second) {
      estimate = std::max(used_[meter] * headroom, estimate * decay);
    }
  }
}

}  // namespace weir::controller
