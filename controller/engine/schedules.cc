#include "controller/engine/allocation.hpp"

#include "controller/algorithms/tail_latency.hpp"

namespace weir::controller {
namespace {

/// Shared by the jobs that wait for their turn, or compute. Using it up is how a job shows that it is waiting.
constexpr double part_for_waiting_jobs = 0.002;
/// A token bucket's usual burst.
constexpr double burst_seconds = 0.05;
/// While the jobs whose turn it is use less than this part of the capacity, the waiting jobs get the difference.
constexpr double least_part_used = 0.5;

struct Use {
  double rate = 0;
  bool is_waiting = false;
  bool is_held_back = false;

  void add(const Tenant& job) {
    for (const Tenant::Member& member : job.members) {
      rate += member.flow->used()[all_bytes];
      is_waiting = is_waiting || member.flow->is_waiting();
      is_held_back = is_held_back || member.flow->demand(all_bytes) == unbounded;
    }
  }
};

/// I/O that fits into the out-of-turn rate, such as writing a log, is not an I/O phase.
bool is_in_io(const Tenant& job, double bytes, double rate_out_of_turn) {
  Use use;
  use.add(job);
  return use.is_waiting || (use.rate > rate_out_of_turn && bytes > rate_out_of_turn * burst_seconds);
}

/// The rate for each waiting job, so that a slow job cannot keep the device idle during its turn.
double rate_to_lend(std::span<Tenant* const> jobs, const IoSets& sets, double capacity) {
  Use in_turn;
  double waiting = 0;
  for (const Tenant* job : jobs) {
    if (sets.fractions().at(job->name) > 0) {
      in_turn.add(*job);
    } else if (sets.jobs().at(job->name).wants_turn()) {
      ++waiting;
    }
  }
  return in_turn.is_held_back || waiting == 0 ? 0 : std::max(0.0, capacity * least_part_used - in_turn.rate) / waiting;
}

void cap(Tenant& tenant, double rate) { tenant.limit[all_bytes] = std::min(tenant.limit[all_bytes], rate); }

}  // namespace

void schedule_tail_latency(const Share& share, Tenant& root) {
  std::array<Tenant*, background_channels.size()> background{};
  double foreground = 0;
  for (Tenant& tenant : root.parts) {
    const auto* known = std::ranges::find(background_channels, tenant.name);
    if (known != background_channels.end()) {
      background[static_cast<size_t>(known - background_channels.begin())] = &tenant;
    } else {
      tenant.each_member([&](const Tenant::Member& member) { foreground += member.flow->used()[all_bytes]; });
    }
  }
  const auto is_active = [&](size_t index) { return background[index] != nullptr && background[index]->is_active(); };
  const auto rates = background_rates(share.capacity[all_bytes], share.floor->value.per_second, foreground,
                                      is_active(0), is_active(1));
  for (size_t index = 0; index < rates.size(); ++index) {
    if (background[index] != nullptr) cap(*background[index], rates[index]);
  }
  // The foreground is never held back.
  root.limit[all_bytes] = unbounded;
}

void schedule_io_sets(const Share& share, Tenant& root, IoSets& sets, const JobDeclarations& declarations, double now) {
  std::vector<Tenant*> jobs;
  std::vector<IoSets::Activity> activities;
  root.each_tenant([&](Tenant& owner) {
    for (Tenant& channel : owner.parts) {
      if (channel.members.empty()) continue;
      IoSets::Activity activity{.job = channel.name};
      for (const Tenant::Member& member : channel.members) activity.bytes += member.flow->take_bytes();
      if (owner.policy != nullptr && owner.policy->period)
        activity.declared_period = in_seconds(owner.policy->period->value);
      const size_t slash = channel.name.find('/');
      const auto declared =
          slash == std::string::npos ? declarations.end() : declarations.find(channel.name.substr(slash + 1));
      if (declared != declarations.end()) {
        if (!activity.declared_period) activity.declared_period = declared->second.period;
        activity.is_active = declared->second.is_in_phase;
      }
      jobs.push_back(&channel);
      activities.push_back(std::move(activity));
    }
  });
  const double capacity = share.capacity[all_bytes];
  const double out_of_turn = capacity * part_for_waiting_jobs / static_cast<double>(std::max<size_t>(1, jobs.size()));
  for (size_t index = 0; IoSets::Activity & activity : activities) {
    activity.is_active = is_in_io(*jobs[index++], activity.bytes, out_of_turn) || activity.is_active;
  }
  sets.observe(now, activities, {capacity, in_seconds(share.phase_gap->value), in_seconds(share.longest_phase->value)});
  const double lent = rate_to_lend(jobs, sets, capacity);
  for (Tenant* job : jobs) {
    const double fraction = sets.fractions().at(job->name) * (1 - part_for_waiting_jobs);
    const bool waits = fraction == 0 && sets.jobs().at(job->name).wants_turn();
    cap(*job, capacity * fraction + out_of_turn + (waits ? lent : 0));
  }
}

}  // namespace weir::controller
