#include "controller/algorithms/capacity_estimator.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace weir::controller {
namespace {

/// Long enough for new rates to show in the counters, and for the counters to be more than noise.
constexpr double decision_seconds = 0.29;
constexpr double mostly = 0.5;
/// Only what is lent is cut, so that the starved are not held back themselves.
constexpr double part_cut = 0.12;
constexpr double part_withheld_to_drain = 0.7;
/// A stall ends a period early, so a deeper fall of what is delivered must show in several periods.
constexpr double deepest_fall = 0.5;
/// Less than this part of the traffic is not worth taking back.
constexpr double least_lent = 0.05;
/// If the starved gain less than this for several decisions, they are slow by themselves. For a while they then count
/// as starved only if they fall well below what they have reached.
constexpr double least_gain = 1.05;
constexpr unsigned most_decisions_without_gain = 2;
constexpr double part_of_attainable = 0.7;
constexpr double attainable_lifetime_seconds = 20;
/// Below this part of the estimate, it is some limit that holds tenants back, and not the estimate.
constexpr double binding_part = 0.7;
/// As in the latency law: factors of e a second.
constexpr double slowest_rise = 0.04;
constexpr double fastest_rise = 2;
constexpr double seconds_to_accelerate = 1.2;

}  // namespace

double CapacityEstimator::step(double typed, const Observation& observation) {
  constexpr std::array figures{&Observation::delivered, &Observation::lent,      &Observation::to_starved,
                               &Observation::starved,   &Observation::contended, &Observation::held_back};
  sum_.seconds += observation.seconds;
  for (const auto figure : figures) sum_.*figure += observation.*figure * observation.seconds;
  if (sum_.seconds >= decision_seconds) {
    Observation mean = std::exchange(sum_, {});
    for (const auto figure : figures) mean.*figure /= mean.seconds;
    decide(typed, mean);
    if (mean.delivered > 0) last_delivered_ = mean.delivered;
  }
  if (estimate_ >= typed) estimate_ = unbounded;
  return std::min({estimate_, draining_at_, typed});
}

void CapacityEstimator::decide(double typed, const Observation& mean) {
  seconds_attainable_ -= mean.seconds;
  seconds_since_cut_ += mean.seconds;
  const bool can_get_more =
      seconds_attainable_ <= 0 || mean.to_starved / mean.starved < part_of_attainable * attainable_;
  const bool can_relieve = mean.starved > mostly && mean.lent > least_lent * mean.delivered;
  if (std::exchange(draining_at_, unbounded) != unbounded) {
    if (can_relieve && can_get_more) drain(mean);
  } else if (can_relieve && can_get_more) {
    cut(mean);
    draining_at_ = estimate_;
    last_to_starved_ = mean.to_starved;
    decisions_without_gain_ = 0;
  } else if (mean.contended > mostly && mean.delivered > 0 && (typed == unbounded || estimate_ != unbounded)) {
    // Once a typed capacity has proved too high, it is followed as closely as `auto`.
    cut(mean);
  } else if (is_binding(mean)) {
    const double rise = std::min(slowest_rise * std::exp(seconds_since_cut_ / seconds_to_accelerate), fastest_rise);
    delivered_ = std::max(delivered_, mean.delivered);
    estimate_ *= std::exp(rise * mean.seconds);
  }
}

bool CapacityEstimator::is_binding(const Observation& mean) const {
  return mean.held_back > mostly && mean.delivered > binding_part * estimate_;
}

void CapacityEstimator::cut(const Observation& mean) {
  delivered_ = std::max(mean.delivered, last_delivered_ * deepest_fall);
  if (!is_binding(mean)) estimate_ = std::min(estimate_, delivered_);
  estimate_ *= 1 - part_cut * mean.lent / mean.delivered;
  seconds_since_cut_ = 0;
}

void CapacityEstimator::drain(const Observation& mean) {
  seconds_since_cut_ = 0;
  // Nobody waits on a rate, so the device delivers even less than is divided.
  if (mean.held_back == 0) cut(mean);
  const bool has_gained = mean.to_starved > std::exchange(last_to_starved_, mean.to_starved) * least_gain;
  decisions_without_gain_ = has_gained ? 0 : decisions_without_gain_ + 1;
  if (decisions_without_gain_ <= most_decisions_without_gain) {
    draining_at_ = mean.delivered - mean.lent * part_withheld_to_drain;
    return;
  }
  attainable_ = mean.to_starved / mean.starved;
  seconds_attainable_ = attainable_lifetime_seconds;
}

}  // namespace weir::controller
