// Changes to a mounted stack: by an operator, and by a controller's overlay.

#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "runtime/control/params.hpp"

namespace weir::control {
namespace {

constexpr Duration longest_overlay_life = 24h;

struct SetParams : EditParams {
  std::string module;
  Value options;
  static constexpr auto fields = with<EditParams>(required_field("module", &SetParams::module, "The module's id"),
                                                  field("options", &SetParams::options, "Values by dotted path"));
};

Result<Value> set(Call& call) {
  const auto params = WEIR_TRY(params_of<SetParams>(call));
  if (params.options.is_null()) return detail::missing_key(call.params, "options");
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  WEIR_TRY(draft.set(params.module, params.options));
  Value answer = edited(draft);
  for (const Override& each : draft.settings().overrides) {
    std::string key;
    for (const std::string& part : each.path) key += (key.empty() ? "" : ".") + part;
    if (each.module == params.module && params.options.find(key) != nullptr) answer.set("until", each.until);
  }
  if (const auto& overlay = draft.settings().overlay) answer.add("overlay", overlay->owner);
  return answer;
}

struct SwapParams : SetParams {
  std::string type;
  static constexpr auto fields = with<SetParams>(required_field("type", &SwapParams::type, "The new module's type"));
};

Result<Value> swap(Call& call) {
  const auto params = WEIR_TRY(params_of<SwapParams>(call));
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  WEIR_TRY(draft.swap(params.module, params.type, params.options));
  return edited(draft);
}

struct ApplyParams : StackTextParams {
  Value document;
  std::optional<std::string> stack;
  std::optional<uint64_t> version;
  bool dry_run = false;
  static constexpr auto fields = with<StackTextParams>(
      field("document", &ApplyParams::document, "The stack as an object, instead of text"),
      field("stack", &ApplyParams::stack, "The stack to change, if not the one that the file names"),
      field("version", &ApplyParams::version, "Refuse unless the stack is at this one"),
      field("dry_run", &ApplyParams::dry_run, "Only say what would change"));
};

Result<Value> apply(Call& call) {
  const auto params = WEIR_TRY(params_of<ApplyParams>(call));
  Value document = WEIR_TRY(document_of(params, params.document, "document"));
  if (params.stack && document.is_map()) {
    document.set("mount", WEIR_TRY(call.runtime.stack(call.peer, *params.stack))->plan().mount.text());
  }
  Plan plan = WEIR_TRY(in_file(params.file, plan_stack(document)));
  LiveStack& stack = *WEIR_TRY(call.runtime.stack(call.peer, params.stack.value_or(plan.mount.text())));
  Draft& draft = *WEIR_TRY(call.edits.edit(stack, params.version));

  Value changes = Value::list();
  for (std::string& line : differences(draft.document(), plan.document)) changes.items.emplace_back(std::move(line));
  if (!draft.settings().overrides.empty()) changes.items.emplace_back("end the rates that override timetables");
  if (!draft.settings().rule_expiries.empty()) changes.items.emplace_back("end the time to live of rules");
  if (!params.dry_run && !changes.items.empty()) draft.replace(std::move(plan.document));
  Value answer = Value::map({{"mount", plan.mount.text()},
                             {"version", draft.version()},
                             {"changes", changes},
                             {"warnings", warnings_of(plan, params.file)}});
  call.edits.skip(stack);
  return answer;
}

struct TermParams : StackParams {
  std::string owner;
  uint64_t term = 0;
  static constexpr auto fields =
      with<StackParams>(required_field("owner", &TermParams::owner, "The controller's name"),
                        required_field("term", &TermParams::term, "Goes up with each new leader"));
};

Result<Draft*> draft_in_term(Call& call, const TermParams& params) {
  Draft* draft = WEIR_TRY(draft_of(call, {params, std::nullopt}));
  if (const uint64_t highest = draft->settings().highest_term; params.term < highest) {
    return fail("stale term: {} has term {}, and {} has seen {}", in_quotes(params.owner), params.term,
                in_quotes(text_at(draft->document(), "mount")), highest);
  }
  return draft;
}

struct OverlayParams : TermParams {
  Duration time_to_live{};
  Value rules;
  Value limits;
  Value channels;
  Value schedule;
  std::vector<std::string> timed;
  std::vector<std::string> write_back;
  static constexpr auto fields = with<TermParams>(
      required_field("lease", &OverlayParams::time_to_live, "How long it holds unless it is set again"),
      field("rules", &OverlayParams::rules, "Rules that come before the stack's own"),
      field("limits", &OverlayParams::limits, "The whole stack's limits, in place of all its own"),
      field("channels", &OverlayParams::channels, "Each channel's limits"),
      field("schedule", &OverlayParams::schedule, "Each channel's options in the scheduler"),
      field("timed", &OverlayParams::timed, "Channels whose every call is timed, for `collect`"),
      field("write_back", &OverlayParams::write_back, "Channels whose written data is sent on as it is paced"));
};

Result<Value> set_overlay(Call& call) {
  auto params = WEIR_TRY(params_of<OverlayParams>(call));
  if (params.time_to_live <= 0s || params.time_to_live > longest_overlay_life)
    return bad_input({}, "lease: it runs from 1ns to 24h");
  if (!params.rules.is_null() && !params.rules.is_list()) return detail::expected(params.rules, "a list of rules");
  for (const Value* map : {&params.limits, &params.channels, &params.schedule}) {
    if (!map->is_null() && !map->is_map()) return detail::expected(*map, "a map");
  }
  Draft& draft = *WEIR_TRY(draft_in_term(call, params));
  draft.settings().highest_term = params.term;
  draft.settings().overlay = {std::move(params.owner),    draft.now().steady + params.time_to_live,
                              std::move(params.rules),    std::move(params.limits),
                              std::move(params.channels), std::move(params.schedule),
                              std::move(params.timed),    std::move(params.write_back)};
  return edited(draft);
}

Result<Value> clear_overlay(Call& call) {
  const auto params = WEIR_TRY(params_of<TermParams>(call));
  Draft& draft = *WEIR_TRY(draft_in_term(call, params));
  Settings& settings = draft.settings();
  // A controller that stops must not take its successor's overlay with it.
  const bool clears =
      settings.overlay && (settings.overlay->owner == params.owner || params.term > settings.highest_term);
  if (clears) settings.overlay.reset();
  settings.highest_term = params.term;
  Value answer = edited(draft);
  answer.add("cleared", clears);
  return answer;
}

struct TemporaryParams : StackParams {
  Value module;
  Duration time_to_live{};
  static constexpr auto fields = with<StackParams>(
      field("module", &TemporaryParams::module, "As in a stack file; left out, the temporary module is removed"),
      field("ttl", &TemporaryParams::time_to_live, "How long it stays unless it is set again"));
};

Result<Value> set_temporary_module(Call& call) {
  auto params = WEIR_TRY(params_of<TemporaryParams>(call));
  Draft& draft = *WEIR_TRY(draft_of(call, {params, std::nullopt}));
  draft.settings().temporary.reset();
  draft.settings().fallback.reset();
  if (params.module.is_null()) return edited(draft);
  if (params.time_to_live <= 0s || params.time_to_live > longest_overlay_life) {
    return bad_input({}, "ttl: it runs from 1ns to 24h");
  }
  params.module.key.clear();
  draft.settings().temporary = {std::move(params.module), draft.now().steady + params.time_to_live};
  return edited(draft);
}

}  // namespace

std::vector<Method> change_methods() {
  return {{"apply", Access::editor, apply},
          {"clear_overlay", Access::editor, clear_overlay},
          {"enforcement_rule", Access::editor, set},
          {"set", Access::editor, set},
          {"set_overlay", Access::editor, set_overlay},
          {"set_temporary_module", Access::editor, set_temporary_module},
          {"swap", Access::editor, swap}};
}

}  // namespace weir::control
