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
constexpr double part_kept_by_a_cut = 0.92;
/// The part of the estimate that is divided while the queue drains.
constexpr double part_while_draining = 0.6;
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
constexpr double slowest_rise = 0.03;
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
  }
  if (estimate_ >= typed) estimate_ = unbounded;
  return std::min(estimate_ * (is_draining_ ? part_while_draining : 1), typed);
}

void CapacityEstimator::decide(double typed, const Observation& mean) {
  seconds_attainable_ -= mean.seconds;
  seconds_since_cut_ += mean.seconds;
  const bool can_get_more =
      seconds_attainable_ <= 0 || mean.to_starved / mean.starved < part_of_attainable * attainable_;
  const bool can_relieve = mean.starved > mostly && mean.lent > least_lent * mean.delivered;
  if (is_draining_) {
    is_draining_ = can_relieve;
    if (is_draining_) drain(mean);
  } else if (can_relieve && can_get_more) {
    cut(mean);
    is_draining_ = true;
    last_to_starved_ = mean.to_starved;
    decisions_without_gain_ = 0;
  } else if (mean.contended > mostly && mean.delivered > 0 && (typed == unbounded || estimate_ != unbounded)) {
    // Once a typed capacity has proved too high, it is followed as closely as `auto`.
    cut(mean);
  } else if (mean.held_back > 0 && mean.delivered > binding_part * estimate_) {
    const double rise = std::min(slowest_rise * std::exp(seconds_since_cut_ / seconds_to_accelerate), fastest_rise);
    estimate_ *= std::exp(rise * mean.seconds);
  }
}

void CapacityEstimator::cut(const Observation& mean) {
  estimate_ = std::min(estimate_, mean.delivered) * part_kept_by_a_cut;
  seconds_since_cut_ = 0;
}

void CapacityEstimator::drain(const Observation& mean) {
  seconds_since_cut_ = 0;
  // Nobody waits on a rate, so the device delivers even less than is divided.
  if (mean.held_back == 0) return cut(mean);
  const bool has_gained = mean.to_starved > std::exchange(last_to_starved_, mean.to_starved) * least_gain;
  decisions_without_gain_ = has_gained ? 0 : decisions_without_gain_ + 1;
  if (decisions_without_gain_ < most_decisions_without_gain) return;
  is_draining_ = false;
  attainable_ = mean.to_starved / mean.starved;
  seconds_attainable_ = attainable_lifetime_seconds;
}

}  // namespace weir::controller
