// Measures the device under a directory, with direct I/O on a scratch file that never has a name.
#pragma once

#include <filesystem>
#include <functional>
#include <weir/cost_model.hpp>

namespace weir::controller {

/// The device's time for one request, when it is kept busy with requests of that size.
struct CostSample {
  Bytes size;
  double seconds;
};

/// Least squares on the relative error, so that small requests count as much as large ones.
CostModel::Direction fit_cost(std::span<const CostSample> samples);

struct DepthSample {
  unsigned depth;
  double calls_per_second;
};

/// The smallest depth that reaches 95% of the best rate.
unsigned sufficient_depth(std::span<const DepthSample> samples);

struct Calibration {
  CostModel cost;
  unsigned depth = 1;
  std::vector<DepthSample> depths{};
  std::vector<CostSample> reads{};
  std::vector<CostSample> writes{};
};

struct CalibrationOptions {
  std::filesystem::path directory;
  Bytes size = 256_MiB;
  /// The time spent on each depth, and on each size in each direction.
  Duration step_time = 250ms;
  std::function<void(size_t step, size_t steps, const std::string& doing)> progress = [](auto&&... /*unused*/) {};
  std::function<void(const std::string& message)> warn = [](const std::string& /*message*/) {};
};

Result<Calibration> calibrate(const CalibrationOptions& options);

}  // namespace weir::controller
