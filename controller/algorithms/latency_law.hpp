// The control law that holds a p99: how fast may bulk traffic go, given the latencies of the calls to protect?
//
// A p99 takes hundreds of calls to measure, and a queue grows faster than that. So the law acts on two signs: a run of
// *slow* calls, which shows a standing queue well before the target is reached, and too many *late* calls, which are
// over the target. On either it cuts the rate and lets the queue drain. It then raises the rate, slowly at first and
// ever faster, so that it stays near a device's limit and still finds a limit that has moved.
#pragma once

#include <algorithm>

#include "controller/algorithms/latencies.hpp"

namespace weir::controller {

/// The burst for a limiter that holds a latency, as a time at its rate. A whole burst may lie in front of a call.
constexpr double burst_seconds_for(double target) { return std::clamp(target / 4, 0.001, 0.05); }

/// It has no clock and does no I/O. Times are in seconds, and rates in bytes a second.
class LatencyLaw {
 public:
  struct Goal {
    double target;
    /// The rate is never less.
    double floor;
    /// A call is slow once it has used this part of the room between the undisturbed latency and the target.
    double slow_part;
    /// The size of the bulk traffic's requests, if known. A wait for one of them is no queue, at any rate.
    double request_bytes = 0;
  };

  explicit LatencyLaw(double first_rate) : rate_{first_rate} {}

  /// Takes in the protected calls of the last `seconds`, and the rate that the bulk traffic used. Returns its new rate.
  double step(const Goal& goal, double seconds, const Latencies& latencies, double used);

  /// For how long the rate has been the floor.
  [[nodiscard]] double seconds_at_floor() const { return seconds_at_floor_; }

 private:
  void learn_baseline(const Goal& goal, double seconds, const Latencies& latencies);
  void cut();
  void drain(double seconds, bool is_late);
  void grow(double seconds);

  /// The estimate of what the device can bear.
  double rate_;
  /// Below 1 while a queue drains.
  double drain_factor_ = 1;
  double smoothly_used_ = 0;
  double peak_used_ = 0;
  /// The latency that most calls have without the bulk traffic, and the recent calls from which it is learnt.
  double baseline_ = 0;
  Latencies recent_;
  /// Calls beyond their allowance, as in a CUSUM test.
  double excess_of_slow_ = 0;
  double excess_of_late_ = 0;
  double seconds_without_calls_ = 0;
  double seconds_at_floor_ = 0;
  double seconds_since_cut_ = 0;
  unsigned steps_since_cut_ = 0;
  double last_cut_ = 0;
  /// Below 1 if growing at the usual speed has made calls late.
  double pace_ = 1;
  bool has_been_late_ = false;
};

}  // namespace weir::controller
