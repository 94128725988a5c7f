// Finds what a share's storage really delivers, from what its tenants get and where they wait.
//
// Rates divide a device only while they add up to less than it delivers: beyond that, its own queue decides. So the
// estimate is cut while tenants wait on the device, and grows, ever faster, while they wait on their rates.
#pragma once

#include "controller/algorithms/max_min.hpp"

namespace weir::controller {

/// It has no clock and does no I/O. Rates are in bytes a second.
class CapacityEstimator {
 public:
  struct Observation {
    double seconds = 0;
    double delivered = 0;
    /// What went to tenants beyond their minimums, and so could be taken back.
    double lent = 0;
    /// What went to tenants that wait on the device below their minimums.
    double to_starved = 0;
    // The parts of the time for which each was so.
    double starved = 0;
    /// Several channels wait on the device, and none on its rate.
    double contended = 0;
    /// Some channel waits on its rate.
    double held_back = 0;
  };

  /// Returns the capacity to divide, which is at most `typed`. With no bound, it also follows contention among tenants
  /// that have no minimum.
  double step(double typed, const Observation& observation);

  /// Unbounded while nothing shows that the storage delivers less than was typed.
  [[nodiscard]] double estimate() const { return estimate_; }
  /// The most that has been delivered at or since the last cut. The estimate swings around it.
  [[nodiscard]] double delivered() const { return estimate_ == unbounded ? unbounded : delivered_; }

 private:
  void decide(double typed, const Observation& mean);
  [[nodiscard]] bool is_binding(const Observation& mean) const;
  void cut(const Observation& mean);
  void drain(const Observation& mean);

  double estimate_ = unbounded;
  double delivered_ = 0;
  /// In the last period in which anything was.
  double last_delivered_ = 0;
  /// Since the last decision. Each figure is multiplied by its seconds.
  Observation sum_;
  double seconds_since_cut_ = 0;
  /// While the device's queue drains for the starved: the lower capacity that is divided meanwhile, what they had at
  /// the last decision, and for how many decisions that has not risen.
  double draining_at_ = unbounded;
  double last_to_starved_ = 0;
  unsigned decisions_without_gain_ = 0;
  /// What the starved got when even an empty queue did not give them their minimums, and for how long to believe that.
  double attainable_ = 0;
  double seconds_attainable_ = 0;
};

}  // namespace weir::controller
