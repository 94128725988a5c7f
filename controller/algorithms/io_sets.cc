#include "controller/algorithms/io_sets.hpp"

#include <algorithm>
#include <utility>

namespace weir::controller {
namespace {

/// The mean period covers about this many iterations, so a job whose period changes moves to another set.
constexpr unsigned remembered_iterations = 16;
/// A shorter gap ends no phase: a waiting job reports its wait only every 25 ms, and a job may be descheduled.
constexpr double shortest_phase_gap = 0.08;
/// Phases count as the same within this part of their size.
constexpr double size_tolerance = 0.01;
/// A job that gets slightly too little waits a whole step for the rest, so it is given more than it should need.
constexpr double finishing_margin = 1.25;

void begin_phase(IoSets::Job& job, double now, double capacity) {
  if (job.phase_count > 0) {
    // The I/O counts for the time that it would take alone, so that waiting cannot move the job to another set.
    const double period = now - job.last_active_at + job.phase_bytes / capacity;
    job.mean_period += (period - job.mean_period) / std::min(job.phase_count, remembered_iterations);
  }
  ++job.phase_count;
  job.is_in_phase = true;
  job.is_regular = std::abs(job.phase_bytes - job.last_phase_bytes) < job.phase_bytes * size_tolerance;
  job.last_phase_bytes = std::exchange(job.phase_bytes, 0);
  job.part_needed = 1;
  job.queued_at = now;
}

/// By the time a gap shows that a phase is over, the device has stood idle. So a regular phase's end is predicted.
void predict_end(IoSets::Job& job, bool is_active, double bytes_in_a_step) {
  if (is_active && job.part_needed == 0) job.is_regular = false;
  const double rest = std::max(0.0, job.last_phase_bytes - job.phase_bytes);
  const bool is_predictable = job.is_regular && job.holds_since && bytes_in_a_step > 0;
  job.part_needed = is_predictable ? std::min(1.0, finishing_margin * rest / bytes_in_a_step) : 1;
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
    } else if (const double quiet = now - job.last_active_at;
               quiet >= std::max(settings.phase_gap, shortest_phase_gap)) {
      job.is_in_phase = false;
      job.holds_since.reset();
    } else if (quiet >= settings.phase_gap && (fractions_[activity.job] > 0 || job.part_needed == 0)) {
      job.is_pausing = true;
    }
    if (job.holds_since && now - *job.holds_since >= settings.longest_phase) {
      job.holds_since.reset();
      job.queued_at = now;
    }
    predict_end(job, activity.is_active, job.fraction_in_turn * settings.capacity * (now - observed_at_));
  }
  observed_at_ = now;
  jobs_ = std::move(listed);
  assign_turns(now);
}

void IoSets::assign_turns(double now) {
  fractions_ = divide(nullptr);
  const Job* finishing = nullptr;
  for (auto& [name, job] : jobs_) {
    job.fraction_in_turn = job.wants_turn() && job.period() ? fractions_[name] : 0;
    if (job.fraction_in_turn > 0) {
      job.holds_since = job.holds_since.value_or(now);
      if (job.part_needed < (finishing != nullptr ? finishing->part_needed : 1)) finishing = &job;
    } else if (!job.is_pausing) {
      job.holds_since.reset();
    }
  }
  if (finishing == nullptr) return;
  for (const auto& [name, afterwards] : divide(finishing))
    fractions_[name] = std::lerp(afterwards, fractions_[name], finishing->part_needed);
}

std::map<std::string, double> IoSets::divide(const Job* left_out) const {
  const auto comes_before = [](const Job& left, const Job& right) {
    return std::pair{!left.holds_since, left.queued_at} < std::pair{!right.holds_since, right.queued_at};
  };
  const auto wants_turn = [&](const Job& job) { return job.wants_turn() && &job != left_out; };
  std::map<int, const Job*> holders;
  double in_phase = 0;
  double unknown = 0;
  for (const auto& [name, job] : jobs_) {
    if (!wants_turn(job)) continue;
    ++in_phase;
    if (const std::optional<double> period = job.period()) {
      const Job*& holder = holders[set_of(*period)];
      if (holder == nullptr || comes_before(job, *holder)) holder = &job;
    } else {
      ++unknown;
    }
  }
  double priorities = 0;
  for (const auto& [set, holder] : holders) priorities += priority_of_set(set);

  std::map<std::string, double> fractions;
  for (const auto& [name, job] : jobs_) {
    const std::optional<double> period = job.period();
    double& fraction = fractions[name];
    if (wants_turn(job) && period && holders[set_of(*period)] == &job)
      fraction = (1 - unknown / in_phase) * priority_of_set(set_of(*period)) / priorities;
    if (wants_turn(job) && !period) fraction = 1 / in_phase;
    // On an idle device every job gets a part, so that the first to wake can start at once.
    if (in_phase == 0) fraction = 1 / static_cast<double>(jobs_.size());
  }
  return fractions;
}

}  // namespace weir::controller
