// Charts as SVG text.
#pragma once

#include <string>
#include <vector>

namespace weir::controller {

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points{};
};

struct LineChart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series{};
  /// For values that span powers of ten.
  bool is_logarithmic = false;
};

struct BarChart {
  std::string title;
  std::vector<std::pair<std::string, double>> bars{};
};

/// Only the first twelve series are drawn.
std::string to_svg(const LineChart& chart);
/// Draws the charts one under the other.
std::string to_svg(const std::vector<BarChart>& charts);

}  // namespace weir::controller
