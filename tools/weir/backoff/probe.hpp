// Small calls on one file system, made by a thread of their own, as a stand-in for those of other programs.
#pragma once

#include <memory>

#include "controller/algorithms/latencies.hpp"
#include "tools/weir/backoff/probe_files.hpp"

namespace weir::cli {

class Probe {
 public:
  /// As for ProbeFiles.
  Probe(const UsedFile& first, bool is_chosen);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  /// Does not wait for the thread, which a dead server may hold for ever.
  ~Probe();

  /// As for ProbeFiles::consider.
  void offer(std::vector<UsedFile> files, double rate);
  /// Returns once the first few calls have been made or have failed, or after `timeout`.
  void await_first_calls(Duration timeout);

  struct Results {
    /// For the control law: a call that is late counts before it ends.
    controller::Latencies prompt;
    /// For the report. A long call also counts for those that would have been made meanwhile.
    controller::Latencies ended;
    /// The least that the median of a few calls in a row has been; 0 before the first few.
    double idle_seconds = 0;
    /// Of the last call. Nothing before the first try.
    std::optional<ProbeFiles::Calls> calls;
  };
  /// The calls since the last `take`.
  Results take(Duration target);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace weir::cli
