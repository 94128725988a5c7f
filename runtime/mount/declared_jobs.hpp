// What jobs have said of their I/O phases, kept for a controller to collect.
#pragma once

#include <map>
#include <optional>
#include <weir/units.hpp>
#include <weir/value.hpp>

namespace weir {

class DeclaredJobs {
 public:
  /// Beyond this many, the job that has been silent longest is forgotten.
  static constexpr size_t most_jobs = 1024;

  /// What is left out stays as it was.
  void declare(const std::string& job, std::optional<Duration> period, std::optional<bool> is_in_phase, uint32_t pid);
  /// `[{"job", "period_seconds", "in_phase"}]`. A phase lasts until each process that began it has ended it or died.
  Value list();

 private:
  struct Job {
    std::optional<Duration> period;
    std::vector<uint32_t> processes_in_phase;
    uint64_t last_heard = 0;
  };

  std::map<std::string, Job> jobs_;
  uint64_t declaration_count_ = 0;
};

}  // namespace weir
