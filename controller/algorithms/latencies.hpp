// A distribution of latencies, in seconds.
#pragma once

#include <map>

namespace weir::controller {

/// Each latency is rounded up, by 4% at most, so the size does not grow with the number of calls.
class Latencies {
 public:
  void add(double seconds, double calls = 1);
  void add(const Latencies& other);
  /// Multiplies every count, so that old calls can weigh less than new ones.
  void scale(double factor);

  [[nodiscard]] double calls() const { return calls_above(0); }
  [[nodiscard]] double calls_above(double seconds) const;
  [[nodiscard]] double total_seconds() const;
  /// 0 if there are no calls.
  [[nodiscard]] double quantile(double fraction) const;
  [[nodiscard]] double p99() const { return quantile(0.99); }
  /// The calls, by their rounded latency.
  [[nodiscard]] const std::map<double, double>& buckets() const { return calls_; }

 private:
  std::map<double, double> calls_;
};

}  // namespace weir::controller
