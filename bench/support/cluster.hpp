// Daemons and a controller for a benchmark, and plots of what they did.
#pragma once

#include <list>
#include <weir/value.hpp>

#include "bench/support/process.hpp"
#include "bench/support/row.hpp"
#include "controller/sim/chart.hpp"

namespace weir::bench {

/// Each daemon mounts one stack on the scratch directory.
class Cluster {
 public:
  /// `modules` are those before passthrough, in YAML.
  Cluster(int node_count, const std::string& modules, bool serves_from_memory = false);

  /// `share` is the share's keys after its name and stack, and `rest` the file's other keys. Returns once it is in
  /// charge.
  void start_controller(const std::string& share, const std::string& rest);
  /// `weir run OPTIONS --` on a node.
  [[nodiscard]] Words run_on(int node, const Words& options) const;
  [[nodiscard]] Value status() const;
  /// The processor time and the peak memory of the daemons and the controller together.
  [[nodiscard]] Usage usage() const;

  Scratch scratch;

 private:
  [[nodiscard]] Words in_directory(const std::string& name) const;

  int node_count_;
  std::list<Process> processes_;
};

/// With its standard error thrown away.
Words quietly(const Words& command);

/// Writes NAME.svg into the directory that WEIR_PLOTS names, if that is set.
void plot(const std::string& name, const controller::LineChart& chart);

}  // namespace weir::bench
