// A workload under the controller's own code and a policy file.
#pragma once

#include "controller/algorithms/latencies.hpp"
#include "controller/policy/policies.hpp"
#include "controller/sim/chart.hpp"
#include "controller/sim/workload.hpp"

namespace weir::controller {

struct Outcome {
  /// What a channel did inside the window.
  struct Channel {
    std::string name;
    double bytes = 0;
    /// The time for which the channel had any demand.
    double active_seconds = 0;
    /// When the channel's last demand with a `volume` finished.
    std::optional<double> finished_at{};
    /// With a device.
    Latencies latencies{};
  };

  std::vector<Channel> channels;
  /// For periodic jobs.
  std::optional<Metrics> metrics;
  LineChart timeline;
};

/// Periodic jobs use the first share, as the channels `jobs/NAME`. An error's place is in the workload file.
Result<Outcome> simulate(const Workload& workload, const Policies& policies);

}  // namespace weir::controller
