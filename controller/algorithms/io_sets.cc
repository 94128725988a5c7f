#include "controller/algorithms/io_sets.hpp"

#include <algorithm>

namespace weir::controller {
namespace {

/// The mean follows about this many iterations, so a job that changes its habits changes its set.
constexpr unsigned remembered_iterations = 16;
/// A shorter silence ends no phase: a job that waits shows it only every 25 ms, and one may be off the processor.
constexpr double shortest_rest = 0.08;

void begin_phase(IoSets::Job& job, double now, double capacity) {
  if (job.phase_count > 0) {
    // Its I/O counts for the time that it would take alone: waiting for its turn must not move it to another set.
    const double period = now - job.last_active_at + job.phase_bytes / capacity;
    job.mean_period += (period - job.mean_period) / std::min(job.phase_count, remembered_iterations);
  }
  ++job.phase_count;
  job.is_in_phase = true;
  job.phase_bytes = 0;
  job.queued_at = now;
}

}  // namespace

std::optional<double> IoSets::Job::period() const {
  if (declared_period || phase_count < 2) return declared_period;
  return mean_period;
}

void IoSets::observe(double now, std::span<const Activity> activities, const Settings& settings) {
  std::map<std::string, Job> listed;
  for (const Activity& activity : activities) {
    Job& job = listed[activity.job] = jobs_[activity.job];
    job.declared_period = activity.declared_period;
    if (activity.is_active) {
      if (!job.is_in_phase) begin_phase(job, now, settings.capacity);
      job.phase_bytes += activity.bytes;
      job.last_active_at = now;
      job.is_pausing = false;
    } else if (const double quiet = now - job.last_active_at; quiet >= std::max(settings.phase_gap, shortest_rest)) {
      job.is_in_phase = false;
      job.holds_since.reset();
    } else if (quiet >= settings.phase_gap && fractions_[activity.job] > 0) {
      job.is_pausing = true;
    }
    if (job.holds_since && now - *job.holds_since >= settings.longest_phase) {
      job.holds_since.reset();
      job.queued_at = now;
    }
  }
  jobs_ = std::move(listed);
  take_turns(now);
}

void IoSets::take_turns(double now) {
  const auto comes_before = [](const Job& left, const Job& right) {
    return std::pair{!left.holds_since, left.queued_at} < std::pair{!right.holds_since, right.queued_at};
  };
  std::map<int, Job*> holders;
  double in_phase = 0;
  double unknown = 0;
  for (auto& [name, job] : jobs_) {
    if (!job.wants_turn()) continue;
    ++in_phase;
    if (const std::optional<double> period = job.period()) {
      Job*& holder = holders[set_of(*period)];
      if (holder == nullptr || comes_before(job, *holder)) holder = &job;
    } else {
      ++unknown;
    }
  }
  double priorities = 0;
  for (const auto& [set, holder] : holders) priorities += priority_of_set(set);

  fractions_.clear();
  for (auto& [name, job] : jobs_) {
    const std::optional<double> period = job.period();
    double& fraction = fractions_[name];
    if (job.wants_turn() && period && holders[set_of(*period)] == &job) {
      job.holds_since = job.holds_since.value_or(now);
      fraction = (1 - unknown / in_phase) * priority_of_set(set_of(*period)) / priorities;
      continue;
    }
    if (!job.is_pausing) job.holds_since.reset();
    if (job.wants_turn() && !period) fraction = 1 / in_phase;
    // On an idle device, whoever comes first has something to start with.
    if (in_phase == 0) fraction = 1 / static_cast<double>(jobs_.size());
  }
}

}  // namespace weir::controller
