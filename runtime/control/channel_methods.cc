// PAIO's and IOFlow's calls that change channels and rules. IOFlow's queue is a channel.

#include "base/messages.hpp"
#include "runtime/control/params.hpp"

namespace weir::control {
namespace {

constexpr Duration longest_rule_life = 24h * 365;

struct ModuleParams : EditParams {
  std::optional<std::string> module;
  static constexpr auto fields =
      with<EditParams>(field("module", &ModuleParams::module, "Which module, if not the first of its role"));
};

struct QueueParams : ModuleParams {
  std::string queue;
  static constexpr auto fields = with<ModuleParams>(required_field("queue", &QueueParams::queue, "The channel"));
};

/// All of a rule but its channel, for which the two papers have different words.
struct RuleParams : ModuleParams {
  Value match;
  Value per;
  Value next;
  std::optional<uint64_t> position;
  std::optional<Duration> time_to_live;
  static constexpr auto fields =
      with<ModuleParams>(field("match", &RuleParams::match, "As in a stack file; left out, all requests match"),
                         field("per", &RuleParams::per, "Makes a channel for each user, group or job"),
                         field("next", &RuleParams::next, "The module that a matching request visits next"),
                         field("position", &RuleParams::position, "Its place among the rules, from 0"),
                         field("lease", &RuleParams::time_to_live, "How long it stays unless it is created again"));
};

Result<Value> add_rule(Call& call, RuleParams& params, std::string channel) {
  if (params.time_to_live && (*params.time_to_live <= 0s || *params.time_to_live > longest_rule_life)) {
    return bad_input({}, "lease: it runs from 1ns to a year");
  }
  if (!params.match.is_null() && !params.match.is_map()) return detail::expected(params.match, "a map");
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  Value rule = Value::map();
  rule.items.reserve(2);
  for (Value* part : {&params.match, &params.per, &params.next}) {
    if (!part->is_null()) rule.items.push_back(std::move(*part));
  }
  rule.add("channel", std::move(channel));
  WEIR_TRY(draft.add_rule(std::move(rule), {params.module, params.position, params.time_to_live}));
  return edited(draft);
}

Result<Value> remove_rules(Call& call, const ModuleParams& params, const std::string& channel, const Value& match) {
  if (!match.is_null() && !match.is_map()) return detail::expected(match, "a map");
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  const size_t count = WEIR_TRY(draft.remove_rules(channel, match, params.module));
  Value answer = edited(draft);
  answer.add("removed", count);
  return answer;
}

struct CreateRuleParams : RuleParams {
  std::string queue;
  static constexpr auto fields = with<RuleParams>(required_field("queue", &CreateRuleParams::queue, "The channel"));
};

Result<Value> create_queue_rule(Call& call) {
  auto params = WEIR_TRY(params_of<CreateRuleParams>(call));
  return add_rule(call, params, std::move(params.queue));
}

struct RemoveRuleParams : QueueParams {
  Value match;
  static constexpr auto fields = with<QueueParams>(
      field("match", &RemoveRuleParams::match, "The rule's match; left out, all the channel's rules"));
};

Result<Value> remove_queue_rule(Call& call) {
  const auto params = WEIR_TRY(params_of<RemoveRuleParams>(call));
  return remove_rules(call, params, params.queue, params.match);
}

struct DifferentiationParams : RuleParams {
  std::string channel;
  bool remove = false;
  static constexpr auto fields =
      with<RuleParams>(required_field("channel", &DifferentiationParams::channel, "The channel"),
                       field("remove", &DifferentiationParams::remove, "Remove the rule instead"));
};

Result<Value> differentiation_rule(Call& call) {
  auto params = WEIR_TRY(params_of<DifferentiationParams>(call));
  if (params.remove) return remove_rules(call, params, params.channel, params.match);
  return add_rule(call, params, std::move(params.channel));
}

struct BucketParams : QueueParams {
  Value unread;  ///< Not read: the limits are passed to the module as they were given.
  static constexpr auto fields = with<QueueParams>(
      field("rate", &BucketParams::unread, "Bytes read and written together"),
      field("read", &BucketParams::unread, "Bytes read"), field("write", &BucketParams::unread, "Bytes written"),
      field("iops", &BucketParams::unread, "Read, write and sync calls a second"),
      field("meta", &BucketParams::unread, "Metadata calls a second"),
      field("burst", &BucketParams::unread, "The bytes that idle time may earn"));
};

Value entries_of(const Value& params, std::span<const char* const> keys) {
  Value entries;
  for (const char* key : keys) {
    if (const Value* entry = params.find(key)) entries.add(key, *entry);
  }
  return entries;
}

struct ServiceParams : BucketParams {
  std::optional<uint64_t> queue_size;
  static constexpr auto fields = with<BucketParams>(
      field("priority", &ServiceParams::unread, "For a scheduler with priorities"),
      field("weight", &ServiceParams::unread, "For a scheduler with weights"),
      field("queue_size", &ServiceParams::queue_size, "Report the channel when more requests than this wait; 0 never"));
};

Result<Value> configure_queue_service(Call& call) {
  const auto params = WEIR_TRY(params_of<ServiceParams>(call));
  const Value limits = entries_of(call.params, limit_keys);
  const Value schedule = entries_of(call.params, std::array{"priority", "weight"});
  if (limits.is_null() && schedule.is_null() && !params.queue_size) {
    return bad_input({}, "give a rate or another limit, a priority, a weight or a queue_size");
  }
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  if (!limits.is_null()) WEIR_TRY(draft.set_channel(Role::limits, params.queue, limits, params.module));
  if (!schedule.is_null()) {
    WEIR_TRY(
        draft.set_channel(Role::schedules, params.queue, schedule, limits.is_null() ? params.module : std::nullopt));
  }
  if (params.queue_size) draft.set_queue_size(params.queue, *params.queue_size);
  return edited(draft);
}

struct TokenBucketParams : BucketParams {
  Value cost;
  static constexpr auto fields =
      with<BucketParams>(field("cost", &TokenBucketParams::cost, "The cost model by which the module charges"));
};

Result<Value> configure_token_bucket(Call& call) {
  const auto params = WEIR_TRY(params_of<TokenBucketParams>(call));
  const Value limits = entries_of(call.params, limit_keys);
  const Value cost = entries_of(call.params, std::array{"cost"});
  if (limits.is_null() && cost.is_null()) return bad_input({}, "give a rate or another limit, a burst or a cost");
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  if (!limits.is_null()) WEIR_TRY(draft.set_channel(Role::limits, params.queue, limits, params.module));
  if (!cost.is_null()) {
    const std::string id = text_at(*WEIR_TRY(module_with_role(draft.document(), Role::limits, params.module)), "id");
    WEIR_TRY(draft.set(id, cost));
  }
  return edited(draft);
}

struct RoutingParams : QueueParams {
  Value next;
  static constexpr auto fields =
      with<QueueParams>(required_field("next", &RoutingParams::next, "A module's id, or null for the usual one"));
};

Result<Value> configure_queue_routing(Call& call) {
  const auto params = WEIR_TRY(params_of<RoutingParams>(call));
  if (!params.next.is_null() && !params.next.is_scalar()) return detail::expected(params.next, "a module's id");
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  WEIR_TRY(draft.route(params.queue, params.next.is_null() ? Draft::ModuleId{} : params.next.text, params.module));
  return edited(draft);
}

enum class HousekeepingAction : uint8_t { create_channel, remove_channel, create_module, remove_module };
constexpr std::array<const char*, 4> option_names(HousekeepingAction /*unused*/) {
  return {"create_channel", "remove_channel", "create_module", "remove_module"};
}

struct HousekeepingParams : ModuleParams {
  HousekeepingAction action{};
  std::string channel;
  std::string type;
  Value options;
  std::optional<std::string> before;
  static constexpr auto fields =
      with<ModuleParams>(required_field("action", &HousekeepingParams::action, "What to do"),
                         field("channel", &HousekeepingParams::channel, "The channel to create or remove"),
                         field("type", &HousekeepingParams::type, "The new module's type"),
                         field("options", &HousekeepingParams::options, "The new channel's or module's options"),
                         field("before", &HousekeepingParams::before, "The module that the new one goes ahead of"));
};

Result<> apply_action(Draft& draft, const HousekeepingParams& params) {
  switch (params.action) {
    case HousekeepingAction::create_channel: {
      const bool only_schedules = !module_with_role(draft.document(), Role::limits, params.module) &&
                                  module_with_role(draft.document(), Role::schedules, params.module);
      return draft.set_channel(only_schedules ? Role::schedules : Role::limits, params.channel, params.options,
                               params.module);
    }
    case HousekeepingAction::remove_channel: return draft.remove_channel(params.channel);
    case HousekeepingAction::remove_module: return draft.remove_module(*params.module);
    case HousekeepingAction::create_module: break;
  }
  const std::string id = params.module.value_or(params.type);
  if (module_with_id(draft.document(), id)) return bad_input({}, "there is a module {} already", in_quotes(id));
  WEIR_TRY(draft.add_module(Value::map({{"id", id}, {"type", params.type}}), params.before));
  return draft.set(id, params.options);
}

Result<Value> housekeeping_rule(Call& call) {
  const auto params = WEIR_TRY(params_of<HousekeepingParams>(call));
  constexpr std::array needed{"channel", "channel", "type", "module"};
  if (const char* key = needed.at(static_cast<size_t>(params.action)); call.params.find(key) == nullptr) {
    return detail::missing_key(call.params, key);
  }
  Draft& draft = *WEIR_TRY(draft_of(call, params));
  WEIR_TRY(apply_action(draft, params));
  return edited(draft);
}

}  // namespace

std::vector<Method> channel_methods() {
  return {{"configure_queue_routing", Access::editor, configure_queue_routing},
          {"configure_queue_service", Access::editor, configure_queue_service},
          {"configure_token_bucket", Access::editor, configure_token_bucket},
          {"create_queue_rule", Access::editor, create_queue_rule},
          {"differentiation_rule", Access::editor, differentiation_rule},
          {"housekeeping_rule", Access::editor, housekeeping_rule},
          {"remove_queue_rule", Access::editor, remove_queue_rule}};
}

}  // namespace weir::control
