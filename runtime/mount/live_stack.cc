#include "runtime/mount/live_stack.hpp"

#include <fmt/core.h>

#include <set>

#include "base/json.hpp"
#include "runtime/engine/lifecycle.hpp"
#include "runtime/mount/journal.hpp"

namespace weir {

LiveStack::LiveStack(std::unique_ptr<MountedStack> mounted, Settings settings, const Journal* journal)
    : mounted_{std::move(mounted)}, settings_{std::move(settings)}, journal_{journal} {
  find_due();
  mark_channels();
}

void LiveStack::mark_channels() {
  const auto mark = [&](std::vector<std::string> Overlay::*list, std::atomic<bool> ChannelCounters::*flag) {
    std::set<std::string_view> names;
    if (settings_.overlay) names.insert((*settings_.overlay.*list).begin(), (*settings_.overlay.*list).end());
    for (const auto& [name, channel] : plan().channels) {
      std::atomic<bool>& own = view().counters(channel).*flag;
      if (own == names.contains(name)) continue;
      own = names.contains(name);
      view().recall_leases();
    }
  };
  mark(&Overlay::timed, &ChannelCounters::is_timed);
  mark(&Overlay::write_back, &ChannelCounters::writes_back);
}

void LiveStack::find_due() {
  due_ = {settings_.overlay ? settings_.overlay->ends : Instant::max(), plan().next_slot};
  if (settings_.temporary) due_.no_later_than({.steady = settings_.temporary->ends});
  for (const auto& [rule, expiry] : settings_.rule_expiries) due_.no_later_than({.steady = expiry});
  for (const Override& each : settings_.overrides) due_.no_later_than({.wall = each.until});
}

Result<Warnings> LiveStack::change(Draft::Planned planned) {
  Warnings warnings = std::move(planned.plan.warnings);
  const uint32_t epoch = view().shape->epoch;
  const bool changes_channels = planned.plan.channels != plan().channels;
  const bool needs_record = planned.settings.version != settings_.version ||
                            planned.settings.highest_term != settings_.highest_term ||
                            planned.settings.overlay_channels != settings_.overlay_channels || changes_channels;
  if (changes_channels) watch_.sample_channels(Moment::now().steady);
  WEIR_TRY(mounted_->change(std::move(planned.plan)));
  if (changes_channels) watch_.sample_channels(Moment::now().steady);
  settings_ = std::move(planned.settings);
  find_due();
  mark_channels();
  // The first sample, from which waiting is measured.
  if (!settings_.queue_sizes.empty()) watch_.backlogs(*mounted_, settings_, Moment::now().steady);
  for (std::string& note : mounted_->take_notes()) warnings.push_back({std::move(note)});
  if (!needs_record && view().shape->epoch == epoch) return warnings;
  if (const Result<> recorded = record(); !recorded) {
    warnings.push_back(
        {fmt::format("the change is made, but a restart would forget it: {}", recorded.error().message)});
  }
  return warnings;
}

Result<> LiveStack::record() const { return journal_ != nullptr ? journal_->write(*this) : Result<>{}; }

/// Under an overlay only the controller's `collect` frees channels. Otherwise the controller's next overlay would make
/// again those that were freed since it last collected.
void LiveStack::reclaim_channels(Instant now, Reclaimer reclaimer) {
  const bool has_overlay = settings_.overlay.has_value();
  if (is_changing_ || (has_overlay && reclaimer == Reclaimer::runtime)) return;
  // An overlay has options for every channel that the controller has seen, so those must not keep a channel.
  const Instant next = watch_.reclaim(*mounted_, !has_overlay, now);
  next_reclaim_ = has_overlay ? Instant::max() : next;
}

Result<> LiveStack::restart(const Moment& now) {
  const Claim claim{*this};
  Draft::Planned planned = WEIR_TRY(draft(now).plan(plan().channels));
  if (Lifecycle* lifecycle = mounted_->lifecycle()) lifecycle->request_restart();
  WEIR_TRY(change(std::move(planned)));
  return {};
}

Result<> LiveStack::poll(const Moment& now, bool was_clock_set) {
  if (next_reclaim_ <= now.steady) reclaim_channels(now.steady);
  if (!due_.has_come(now) && !(was_clock_set && due_.wall != never)) return {};
  const Claim claim{*this};
  Draft expired = draft(now);
  expired.expire();
  Result<Draft::Planned> planned = std::move(expired).plan(plan().channels);
  const Result<Warnings> changed = planned ? change(std::move(*planned)) : Failure{planned.error()};
  if (changed) return {};
  // Try again in a while: a change fails when memory is short.
  due_ = {.steady = now.steady + 1s};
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
