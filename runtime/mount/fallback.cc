#include "runtime/mount/fallback.hpp"

#include <algorithm>

namespace weir {
namespace {

/// An upgrade changes a module's type, and an overlay may name a channel that only the fallback had a number for.
bool still_fits(const Plan& fallback, const Plan& plan, std::time_t time) {
  const auto has_same_number = [&](const auto& channel) {
    const auto other = plan.channels.find(channel.first);
    return other == plan.channels.end() || other->second == channel.second;
  };
  return time < fallback.next_slot &&
         std::ranges::equal(fallback.modules, plan.modules, {}, &PlannedModule::type, &PlannedModule::type) &&
         std::ranges::all_of(fallback.channels, has_same_number);
}

Result<std::shared_ptr<const Plan>> plan_own_settings(const Settings& settings, const ChannelIds& channels,
                                                      std::time_t time) {
  Plan own = WEIR_TRY(plan_stack(WEIR_TRY(settings.without_overlay()), channels, time));
  own.document = {};
  for (PlannedModule& module : own.modules) {
    if (follows_overlay(module)) continue;
    module.instance.reset();
    module.data = std::vector<std::byte>{};
  }
  return std::make_shared<const Plan>(std::move(own));
}

}  // namespace

Result<> plan_fallback(Plan& plan, Settings& settings, std::time_t time) {
  std::shared_ptr<const Plan> fallback = std::exchange(settings.fallback, nullptr);
  if (!settings.overlay || plan.execution != Execution::in_caller) return {};
  if (!fallback || !still_fits(*fallback, plan, time))
    fallback = WEIR_TRY(plan_own_settings(settings, plan.channels, time));
  plan.overlay_ends = settings.overlay->ends;
  plan.next_slot = std::min(plan.next_slot, fallback->next_slot);
  plan.fallback = settings.fallback = std::move(fallback);
  return {};
}

}  // namespace weir
