// One file system whose latency a run holds: its probe, the control law, and what to report.
#pragma once

#include <weir/value.hpp>

#include "controller/algorithms/latency_law.hpp"
#include "tools/weir/backoff/options.hpp"
#include "tools/weir/backoff/probe.hpp"

namespace weir::cli {

class ProbedFileSystem {
 public:
  /// `named`: the user has named it, so it is probed whether or not the command is seen to use it.
  enum class Origin : uint8_t { seen, named, chosen_for_probe };

  ProbedFileSystem(const BackoffOptions& options, const UsedFile& first, Origin origin);

  /// Measures the device before the command starts.
  void measure_idle();
  /// `files` are those that the command has open here now.
  void note_use(std::vector<UsedFile> files, Instant now);
  /// The rate that this file system allows; nothing while it is not in use, or cannot be measured.
  std::optional<double> step(Instant now, double seconds, double used);

  /// What held, in a sentence; empty if nothing was measured.
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] Value statistics() const;

 private:
  void take_results();
  [[nodiscard]] double target() const;
  [[nodiscard]] std::string calls_text() const;

  BackoffOptions options_;
  std::string name_;
  Origin origin_;
  std::optional<Probe> probe_;
  controller::LatencyLaw law_;
  double rate_;
  Instant used_at_{};
  Instant measured_at_{};
  controller::Latencies unseen_by_law_;
  controller::Latencies all_;
  double idle_seconds_ = 0;
  double seconds_near_floor_ = 0;
  /// The best kind of call that the probe has been able to make.
  ProbeFiles::Calls calls_ = ProbeFiles::Calls::none;
  bool is_unmeasurable_ = false;
  bool has_warned_of_miss_ = false;
  bool has_warned_of_no_probe_ = false;
};

}  // namespace weir::cli
