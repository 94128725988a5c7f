#include "controller/sim/model_device.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace weir::controller {

void ModelDevice::step(double seconds, std::span<Stream> streams) {
  const double speed = speed_ * (1 + noise_ * (2 * uniform() - 1));
  const auto accept = [&](double delay) {
    double total = 0;
    for (Stream& stream : streams) {
      stream.possible = stream.window / (latency_ + delay);
      total += stream.accepted = std::min(stream.rate, stream.possible);
    }
    return total;
  };
  // A longer queue slows the callers, and so grows less: there is one delay that agrees with the backlog that it
  // leaves.
  const auto backlog_at = [&](double delay) { return std::max(0.0, backlog_ + (accept(delay) - speed) * seconds); };
  constexpr int halvings = 50;
  double least = 0;
  double most = backlog_at(0) / speed;
  for (int count = 0; count < halvings && most > 0; ++count) {
    const double middle = std::midpoint(least, most);
    (backlog_at(middle) / speed > middle ? least : most) = middle;
  }
  load_ = std::min(1.0, accept(most) / speed);
  backlog_ = most * speed;
  delay_before_ = std::exchange(delay_, most);
}

Latencies ModelDevice::latencies_of(double calls) {
  constexpr double most_draws = 32;
  const auto draws = static_cast<int>(std::min(calls, most_draws));
  Latencies latencies;
  for (int draw = 0; draw < draws; ++draw) {
    // With noise, a busy device has a tail even without a standing queue.
    const double tail = -std::log(1 - uniform()) * noise_ * 10 * latency_ * load_;
    const double queued = std::lerp(delay_before_, delay_, uniform());
    latencies.add(latency_ + queued + tail, calls / draws);
  }
  return latencies;
}

}  // namespace weir::controller
