#include "controller/algorithms/latency_law.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weir::controller {
namespace {

/// The parts of all calls that may be slow, and late. The second leaves a margin to the 1% of a p99.
constexpr double allowed_slow = 0.2;
constexpr double allowed_late = 0.007;
/// Of the room between the baseline and the target.
constexpr double most_for_one_request = 0.4;
/// One call over an allowance may be chance.
constexpr double least_excess = 1.5;
/// So may the late calls that are allowed in this time, where calls are many.
constexpr double chance_seconds = 0.5;

/// A cut that soon follows another is twice as deep, since the first was not enough.
constexpr double first_cut = 0.1;
constexpr double deepest_cut = 0.5;
constexpr double soon_seconds = 0.3;
constexpr unsigned soon_steps = 2;
/// The rate grows fast until the first cut, and so overshoots further.
constexpr double cut_after_start = 0.2;
/// While a queue will not drain, somebody else fills it, and the rate falls by a factor of e in this time.
constexpr double decay_seconds = 2;

/// Growth is in factors of e a second. It is itself multiplied by e in each `acceleration_seconds` without a cut.
constexpr double first_growth = 0.1;
constexpr double fastest_growth = 3;
constexpr double acceleration_seconds = 1.8;
constexpr double slowest_pace = 1.0 / 16;
constexpr double pace_regained_by_a_timely_cut = 1.15;
constexpr double seconds_to_regain_pace = 20;
/// A rate that is not used has not been tried, so it grows no further than this times the use.
constexpr double most_untried = 2;
/// One call vouches for no more time than this, so few calls mean slow growth.
constexpr double seconds_a_call = 0.1;

constexpr double use_seconds = 0.1;
constexpr double peak_seconds = 1;
constexpr double baseline_seconds = 0.25;

}  // namespace

double LatencyLaw::step(const Goal& goal, double seconds, const Latencies& latencies, double used) {
  smoothly_used_ += (used - smoothly_used_) * std::min(1.0, seconds / use_seconds);
  peak_used_ = std::max(smoothly_used_, peak_used_ * std::exp(-seconds / peak_seconds));
  seconds_without_calls_ += seconds;
  if (const double calls = latencies.calls(); calls > 0) {
    const double elapsed = std::exchange(seconds_without_calls_, 0);
    learn_baseline(goal, elapsed, latencies);
    const double room = std::max(0.0, goal.target - baseline_);
    const double one_request = std::min(goal.request_bytes / std::max(rate_, goal.floor), room * most_for_one_request);
    const double slow =
        latencies.calls_above(std::min(goal.target, baseline_ + std::max(room * goal.slow_part, one_request)));
    const double late = latencies.calls_above(goal.target);
    const double chance = least_excess + allowed_late * calls / std::max(elapsed, 1e-3) * chance_seconds;
    excess_of_slow_ = std::clamp(excess_of_slow_ + slow - allowed_slow * calls, 0.0, least_excess);
    excess_of_late_ = std::clamp(excess_of_late_ + late - allowed_late * calls, 0.0, chance);
    if (excess_of_slow_ == least_excess || excess_of_late_ == chance) {
      if (drain_factor_ == 1) cut();
      drain(elapsed, late > allowed_late * calls);
    } else if (drain_factor_ < 1) {
      if (!has_been_late_) pace_ = std::min(1.0, pace_ * pace_regained_by_a_timely_cut);
      drain_factor_ = 1;
      excess_of_slow_ = 0;
    } else {
      grow(std::min(elapsed, calls * seconds_a_call));
    }
  }
  rate_ = std::max(rate_, goal.floor);
  const double rate = std::max(rate_ * drain_factor_, goal.floor);
  seconds_at_floor_ = rate == goal.floor ? seconds_at_floor_ + seconds : 0;
  return rate;
}

/// What is left at the floor is not the bulk traffic's doing. At any other time the baseline can only fall.
void LatencyLaw::learn_baseline(const Goal& goal, double seconds, const Latencies& latencies) {
  const bool is_first = baseline_ == 0;
  recent_.scale(std::exp(-seconds / baseline_seconds));
  recent_.add(latencies);
  const double usual = std::min(recent_.quantile(1 - allowed_slow / 2), goal.target);
  baseline_ = is_first || seconds_at_floor_ > 2 * baseline_seconds ? usual : std::min(baseline_, usual);
}

void LatencyLaw::cut() {
  const bool is_start = last_cut_ == 0;
  const bool is_soon = seconds_since_cut_ < soon_seconds || steps_since_cut_ < soon_steps;
  last_cut_ = is_start ? cut_after_start : (is_soon ? std::min(2 * last_cut_, deepest_cut) : first_cut);
  rate_ = std::clamp(peak_used_, rate_ / most_untried, rate_) * (1 - last_cut_);
  // The pace is to blame only for the first of several cuts.
  has_been_late_ = is_start || is_soon;
  seconds_since_cut_ = 0;
  steps_since_cut_ = 0;
}

void LatencyLaw::drain(double seconds, bool is_late) {
  constexpr double least_factor = 1e-9;
  if (drain_factor_ < 1) rate_ *= std::exp(-seconds / decay_seconds);
  drain_factor_ = std::max(drain_factor_ * (is_late ? 0.25 : 0.5), least_factor);
  if (is_late && !std::exchange(has_been_late_, true)) pace_ = std::max(pace_ / 2, slowest_pace);
}

void LatencyLaw::grow(double seconds) {
  ++steps_since_cut_;
  seconds_since_cut_ += seconds;
  pace_ = std::min(1.0, pace_ * std::exp(seconds / seconds_to_regain_pace));
  const double accelerated = first_growth * pace_ * std::exp(seconds_since_cut_ / acceleration_seconds);
  const double growth = last_cut_ == 0 ? fastest_growth : std::min(accelerated, fastest_growth);
  rate_ = std::max(rate_, std::min(rate_ * std::exp(growth * seconds), most_untried * peak_used_));
}

}  // namespace weir::controller
