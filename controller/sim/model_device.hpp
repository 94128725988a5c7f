// A device that serves in order at some speed, as a fluid.
#pragma once

#include <random>
#include <span>

#include "controller/algorithms/latencies.hpp"

namespace weir::controller {

class ModelDevice {
 public:
  /// A caller that sends calls at up to `rate`, and has no more than `window` bytes in flight.
  struct Stream {
    double rate;
    double window;
    /// Set by `step`: the rate that the device took from it, and the most that its window allowed.
    double accepted = 0;
    double possible = 0;
  };

  /// `latency` is that of a call to the idle device. In each step the speed is off by up to the part `noise`.
  ModelDevice(double speed, double latency, double noise, uint64_t seed)
      : speed_{speed}, latency_{latency}, noise_{noise}, random_{seed} {}

  void set_speed(double speed) { speed_ = speed; }
  void step(double seconds, std::span<Stream> streams);
  /// Of some calls in the last step.
  Latencies latencies_of(double calls);

 private:
  double uniform() { return static_cast<double>(random_() >> 11U) * 0x1p-53; }

  double speed_;
  double latency_;
  double noise_;
  std::mt19937_64 random_;
  double backlog_ = 0;
  /// In the last step: a call's time in the queue at its start and at its end, and the part of the speed that was used.
  double delay_before_ = 0;
  double delay_ = 0;
  double load_ = 0;
};

}  // namespace weir::controller
