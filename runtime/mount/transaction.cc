#include "runtime/mount/transaction.hpp"

#include "base/messages.hpp"

namespace weir {

Result<Draft*> Transaction::edit(LiveStack& stack, std::optional<uint64_t> version) {
  if (stack.is_changing()) {
    has_met_change_ = true;
    return fail("another change of {} is still under way; see `weir ls`", in_quotes(stack.plan().mount.text()));
  }
  if (version && *version != stack.settings().version) {
    return fail("stale change: it is for version {} of {}, which is at version {}", *version,
                in_quotes(stack.plan().mount.text()), stack.settings().version);
  }
  for (auto& [edited, draft] : drafts_) {
    if (edited == &stack) return &draft;
  }
  return &drafts_.emplace_back(&stack, stack.draft(now_)).second;
}

void Transaction::skip(const LiveStack& stack) {
  drafts_.remove_if([&](auto& entry) {
    const Settings& settings = entry.second.settings();
    return entry.first == &stack && !entry.second.is_edited() && !settings.overlay && !stack.settings().overlay &&
           settings.highest_term == stack.settings().highest_term;
  });
}

Result<Transaction::Outcome> Transaction::commit() {
  std::vector<std::pair<LiveStack*, Draft::Planned>> plans;
  for (; !drafts_.empty(); drafts_.pop_front()) {
    auto& [stack, draft] = drafts_.front();
    plans.emplace_back(stack, WEIR_TRY(std::move(draft).plan(stack->plan().channels)));
  }
  std::list<LiveStack::Claim> claims;
  for (const auto& [stack, planned] : plans) claims.emplace_back(*stack);
  Outcome outcome;
  std::vector<std::pair<LiveStack*, Settings>> undo;
  for (auto& [stack, planned] : plans) {
    const uint64_t version = planned.settings.version;
    if (version != stack->settings().version) {
      outcome.changed.push_back(fmt::format("{} to version {}", printable(stack->plan().mount.text()), version));
    }
    Settings earlier = stack == plans.back().first ? Settings{} : stack->settings();
    Result<Warnings> warnings = stack->change(std::move(planned));
    if (!warnings) {
      // All the plans are valid, so this is a lack of memory or the failure of a device.
      for (auto& [changed, settings] : undo) {
        auto back = Draft{std::move(settings), now_}.plan(changed->plan().channels);
        if (back) std::ignore = changed->change(std::move(*back));
      }
      return Failure{std::move(warnings.error())};
    }
    undo.emplace_back(stack, std::move(earlier));
    outcome.warnings.insert(outcome.warnings.end(), warnings->begin(), warnings->end());
  }
  return outcome;
}

}  // namespace weir
