#include "controller/algorithms/latencies.hpp"

#include <algorithm>
#include <cmath>

namespace weir::controller {

void Latencies::add(double seconds, double calls) {
  constexpr double steps_a_doubling = 16;
  constexpr double shortest = 1e-7;
  if (calls <= 0) return;
  calls_[std::exp2(std::ceil(std::log2(std::max(seconds, shortest)) * steps_a_doubling) / steps_a_doubling)] += calls;
}

void Latencies::add(const Latencies& other) {
  for (const auto& [seconds, calls] : other.calls_) calls_[seconds] += calls;
}

void Latencies::scale(double factor) {
  constexpr double negligible = 0.01;
  for (auto& [seconds, calls] : calls_) calls *= factor;
  std::erase_if(calls_, [](const std::pair<const double, double>& entry) { return entry.second < negligible; });
}

double Latencies::calls_above(double seconds) const {
  double count = 0;
  for (auto entry = calls_.upper_bound(seconds); entry != calls_.end(); ++entry) count += entry->second;
  return count;
}

double Latencies::total_seconds() const {
  double total = 0;
  for (const auto& [seconds, calls] : calls_) total += seconds * calls;
  return total;
}

double Latencies::quantile(double fraction) const {
  double within = calls() * fraction;
  for (const auto& [seconds, calls] : calls_) {
    if ((within -= calls) <= 0) return seconds;
  }
  return calls_.empty() ? 0 : calls_.rbegin()->first;
}

}  // namespace weir::controller
