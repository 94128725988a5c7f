#include "runtime/mount/live_stack.hpp"

#include <fmt/core.h>

#include "base/json.hpp"
#include "runtime/engine/engine.hpp"

namespace weir {
namespace {

/// After a change that was due has failed, as it does when memory is short.
constexpr Duration retry_interval = 1s;

}  // namespace

LiveStack::LiveStack(std::unique_ptr<MountedStack> mounted, Settings settings, Recorder recorder)
    : mounted_{std::move(mounted)}, settings_{std::move(settings)}, recorder_{std::move(recorder)} {
  find_due();
}

void LiveStack::find_due() {
  due_ = settings_.next_end();
  due_.no_later_than({.wall = plan().next_slot});
}

Result<Warnings> LiveStack::change(Draft::Planned planned) {
  Warnings warnings = std::move(planned.plan.warnings);
  const uint32_t epoch = view().shape->epoch;
  const bool is_news = planned.settings.version != settings_.version ||
                       planned.settings.highest_term != settings_.highest_term ||
                       planned.plan.channels != plan().channels;
  WEIR_TRY(mounted_->change(std::move(planned.plan)));
  settings_ = std::move(planned.settings);
  find_due();
  // The first look, from which waiting is measured.
  if (!settings_.queue_sizes.empty()) watch_.backlogs(*mounted_, settings_, Moment::now().steady);
  for (std::string& note : mounted_->take_notes()) warnings.push_back({std::move(note)});
  if (!is_news && view().shape->epoch == epoch) return warnings;
  if (const Result<> recorded = record(); !recorded) {
    warnings.push_back(
        {fmt::format("the change is made, but a restart would forget it: {}", recorded.error().message)});
  }
  return warnings;
}

Result<> LiveStack::restart(const Moment& now) {
  const Claim claim{*this};
  Draft::Planned planned = WEIR_TRY(draft(now).plan(plan().channels));
  if (mounted_->engine()) mounted_->engine()->request_restart();
  WEIR_TRY(change(std::move(planned)));
  return {};
}

Result<> LiveStack::keep_time(const Moment& now, bool was_clock_set) {
  if (next_reclaim_ <= now.steady) reclaim_channels(now.steady);
  if (!due_.has_come(now) && !(was_clock_set && due_.wall != never)) return {};
  const Claim claim{*this};
  Draft expired = draft(now);
  expired.expire();
  const auto changed = std::move(expired).plan(plan().channels).and_then([&](Draft::Planned planned) {
    return change(std::move(planned));
  });
  if (changed) return {};
  due_ = {.steady = now.steady + retry_interval};
  return Failure{changed.error()};
}

Result<Value> LiveStack::in_force(const Moment& now) const {
  Value document = WEIR_TRY(parse_json(settings_.document));
  WEIR_TRY(settings_.lay_over(document));
  for (Value& module : modules_of(document)) {
    const ModuleType* type = WEIR_TRY(type_of(module));
    WEIR_TRY(resolve_timetables(module, type->describe(), now.wall));
  }
  return document;
}

}  // namespace weir
