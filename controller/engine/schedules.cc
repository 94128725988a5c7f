#include "controller/engine/schedules.hpp"

#include "controller/algorithms/tail_latency.hpp"
#include "controller/engine/fields.hpp"

namespace weir::controller {
namespace {

/// What the jobs that wait their turn, or compute, get between them. Asking for it is how they show that they wait.
constexpr double part_for_waiting_jobs = 0.002;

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

void schedule_io_sets(const Share& share, Tenant& root, IoSets& sets, const Declarations& declarations, double now) {
  std::vector<Tenant*> jobs;
  std::vector<IoSets::Activity> activities;
  root.each_tenant([&](Tenant& owner) {
    for (Tenant& channel : owner.parts) {
      if (channel.members.empty()) continue;
      IoSets::Activity activity{.job = channel.name, .is_active = channel.is_active()};
      for (const Tenant::Member& member : channel.members) activity.bytes += member.flow->take_bytes();
      if (owner.policy != nullptr && owner.policy->period)
        activity.declared_period = in_seconds(owner.policy->period->value);
      const size_t slash = channel.name.find('/');
      const auto declared =
          slash == std::string::npos ? declarations.end() : declarations.find(channel.name.substr(slash + 1));
      if (declared != declarations.end()) {
        if (!activity.declared_period) activity.declared_period = declared->second.period;
        activity.is_active = activity.is_active || declared->second.is_in_phase;
      }
      jobs.push_back(&channel);
      activities.push_back(std::move(activity));
    }
  });
  const double capacity = share.capacity[all_bytes];
  sets.observe(now, activities, {capacity, in_seconds(share.phase_gap->value), in_seconds(share.longest_phase->value)});
  for (Tenant* job : jobs) {
    const double fraction = sets.fractions().at(job->name) * (1 - part_for_waiting_jobs);
    cap(*job, capacity * (fraction + part_for_waiting_jobs / static_cast<double>(jobs.size())));
  }
}

}  // namespace weir::controller
