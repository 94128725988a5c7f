// IO-Sets: one I/O phase at a time within a set, and shares by priority between sets.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <string>

namespace weir::controller {

/// SET-10. `period` is the seconds that an iteration takes when the job runs alone.
inline int set_of(double period) { return static_cast<int>(std::lround(std::log10(period))); }
inline double priority_of_set(int set) { return std::pow(10.0, -set); }

/// Finds jobs' phases and periods in their traffic, and says whose turn it is. All times are seconds.
class IoSets {
 public:
  struct Settings {
    double capacity;
    /// A job that has its turn keeps it through a pause of this length.
    double phase_gap;
    /// A job that has held its set for this long goes to the back of the queue.
    double longest_phase;
  };

  /// What a job did since the last step.
  struct Activity {
    std::string job;
    double bytes = 0;
    /// The job moved data, waited to move data, or declared that it is in an I/O phase.
    bool is_active = false;
    std::optional<double> declared_period{};
  };

  struct Job {
    [[nodiscard]] std::optional<double> period() const;
    [[nodiscard]] bool wants_turn() const { return is_in_phase && !is_pausing; }

    std::optional<double> declared_period;
    bool is_in_phase = false;
    /// The job went quiet during its turn. Others go on, but it gets its place back if the phase was not over.
    bool is_pausing = false;
    double last_active_at = 0;
    double queued_at = 0;
    std::optional<double> holds_since;
    double phase_bytes = 0;
    double last_phase_bytes = 0;
    /// The last two phases moved the same number of bytes, and the current phase has not moved more.
    bool is_regular = false;
    double fraction_in_turn = 0;
    /// The part of the next step for which it will need its turn.
    double part_needed = 1;
    unsigned phase_count = 0;
    double mean_period = 0;
  };

  /// Jobs that are not listed are forgotten.
  void observe(double now, std::span<const Activity> activities, const Settings& settings);
  /// Each job's fraction of the capacity. A job whose period is not yet known gets a fair share.
  [[nodiscard]] const std::map<std::string, double>& fractions() const { return fractions_; }
  [[nodiscard]] const std::map<std::string, Job>& jobs() const { return jobs_; }

 private:
  void assign_turns(double now);
  [[nodiscard]] std::map<std::string, double> divide(const Job* left_out) const;

  std::map<std::string, Job> jobs_;
  std::map<std::string, double> fractions_;
  double observed_at_ = 0;
};

}  // namespace weir::controller
