// The calls that describe stacks and change nothing.

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "runtime/control/params.hpp"
#include "runtime/mount/declared_jobs.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/plan/registry.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir::control {
namespace {

/// Adds the names of the fields that lie at `path` among a module's options.
void add_field_names(Value& names, const ModuleType& type, std::initializer_list<std::string_view> path) {
  const OptionInfo options = type.describe();
  const OptionInfo* info = &options;
  for (const std::string_view key : path) {
    const auto member = std::ranges::find(info->within, key, &OptionInfo::name);
    if (member == info->within.end()) return;
    info = member->form == OptionInfo::Form::record || member->within.empty() ? &*member : &member->within.front();
  }
  for (const OptionInfo& member : info->within) {
    if (std::ranges::count(names.items, member.name, &Value::text) == 0) names.items.emplace_back(member.name);
  }
}

Result<Value> stage_info(Call& call) {
  const auto params = WEIR_TRY(params_of<SomeStacksParams>(call));
  return describe_stacks(call, params, Value::map({{"pid", ::getpid()}}), [](const LiveStack& stack) {
    Value modules = Value::list();
    for (const PlannedModule& module : stack.plan().modules) {
      const Hooks& hooks = module.type->hooks;
      Value& entry = modules.items.emplace_back(
          Value::map({{"id", module.id}, {"type", hooks.name}, {"role", role_name(hooks.role)}}));
      // Schedulers differ: a controller must know whether this one has priorities.
      if (hooks.role == Role::schedules)
        add_field_names(entry.add("channel_options", Value::list()), *module.type, {"channels"});
      if (hooks.role == Role::limits) add_field_names(entry.add("options", Value::list()), *module.type, {});
    }
    Value info = Value::map({{"mount", stack.plan().mount.text()},
                             {"id", std::to_string(uint64_t(stack.id()))},
                             {"execution", Codec<Execution>::write(stack.plan().execution)},
                             {"version", stack.settings().version},
                             {"epoch", stack.view().shape->epoch},
                             {"term", stack.settings().highest_term},
                             {"can_time", true},
                             {"modules", modules}});
    if (stack.settings().overlay) info.add("overlay", stack.settings().overlay->owner);
    return info;
  });
}

struct CollectParams : SomeStacksParams {
  bool device = false;
  static constexpr auto fields = with<SomeStacksParams>(
      field("device", &CollectParams::device, "Add the part of each channel's bytes that reached a device"));
};

void write_counters(JsonWriter& json, LiveStack& stack, bool adds_device_fractions, Instant now) {
  stack.reclaim_channels(now);
  std::map<std::string, double> at_device;
  // A stack with its own device does its I/O in the runtime, so no client's counters in /proc show that I/O.
  const Plan& plan = stack.plan();
  adds_device_fractions = adds_device_fractions && plan.mount.kind == Kind::file && !plan.holds_files && !plan.has_vfs;
  const std::optional<Overlay>& overlay = stack.settings().overlay;
  const bool adds_latencies = overlay && !overlay->timed.empty();
  const Value activity =
      adds_device_fractions || adds_latencies ? stack.watch().activity(stack.mounted(), now) : Value{};
  if (adds_device_fractions) at_device = stack.watch().device_use.fractions(field_of(activity, "processes"));
  if (adds_latencies) json.key("latencies").value(field_of(activity, "latencies"));
  if (overlay) stack.watch().stalls.look(stack.mounted(), now);
  json.key("mount").text(plan.mount.text());
  json.key("id").text(std::to_string(uint64_t(stack.id())));
  json.key("channels").list([&] {
    for (const auto& [name, channel] : all_channels(stack.mounted())) {
      Value statistics = statistics_of_channel(stack.view(), name, channel);
      if (at_device.contains(name)) statistics.add("device_fraction", at_device[name]);
      if (const Duration stalled = stack.watch().stalls.of(channel, now); overlay && stalled > 0s)
        statistics.add("stalled_seconds", std::chrono::duration<double>{stalled}.count());
      if (is_kept(stack.mounted(), channel)) statistics.add("kept", true);
      json.value(statistics);
    }
  });
}

Result<Value> collect(Call& call) {
  const auto params = WEIR_TRY(params_of<CollectParams>(call));
  call.runtime.queues().settle();
  const Instant now = Moment::now().steady;
  const std::vector<LiveStack*> stacks = WEIR_TRY(stacks_of(call, params));
  append_json(call.written, [&](JsonWriter& json) {
    json.object([&] {
      json.key("time_ns").value(now.time_since_epoch().count());
      if (const Value jobs = call.runtime.declared_jobs().list(); !jobs.items.empty()) json.key("jobs").value(jobs);
      json.key("stacks").list([&] {
        for (LiveStack* stack : stacks) {
          call.written.reserve(call.written.size() + stack->plan().channels.size() * 160);
          json.object([&] { write_counters(json, *stack, params.device, now); });
        }
      });
    });
  });
  return Value{};
}

Result<Value> show(Call& call) {
  const auto params = WEIR_TRY(params_of<StackParams>(call));
  const LiveStack& stack = *WEIR_TRY(call.runtime.stack(call.peer, params.stack));
  Value answer = Value::map({{"version", stack.settings().version}});
  answer.add("document", WEIR_TRY(parse_json(stack.settings().document)));
  answer.add("in_force", WEIR_TRY(stack.in_force(Moment::now())));
  return answer;
}

Result<Value> get_queue_info(Call& call) {
  const auto params = WEIR_TRY(params_of<StackParams>(call));
  const LiveStack& stack = *WEIR_TRY(call.runtime.stack(call.peer, params.stack));
  Value headers = Value::list();
  Value properties = Value::list({"queue_size"});
  Value next_hops = Value::list();
  for (const PlannedModule& module : stack.plan().modules) {
    const Role role = module.type->hooks.role;
    if (!headers.items.empty()) next_hops.items.emplace_back(module.id);
    if (role == Role::classifies) add_field_names(headers, *module.type, {"rules", "match"});
    if (role == Role::limits || role == Role::schedules) add_field_names(properties, *module.type, {"channels"});
  }
  Value answer = Value::map({{"version", stack.settings().version},
                             {"headers", headers},
                             {"properties", properties},
                             {"next_hops", next_hops}});
  Value& queues = answer.add("queues", Value::list());
  for (auto& [name, channel] : all_channels(stack.mounted())) queues.items.emplace_back(std::move(name));
  Value document = WEIR_TRY(stack.in_force(Moment::now()));
  const Result<Value*> classifier = module_with_role(document, Role::classifies);
  answer.add("rules", Value::list(classifier ? std::move(rules_of(**classifier)) : std::vector<Value>{}));
  return answer;
}

struct QueueStatsParams : StackParams {
  std::string queue;
  static constexpr auto fields = with<StackParams>(required_field("queue", &QueueStatsParams::queue, "The channel"));
};

Result<Value> get_queue_stats(Call& call) {
  const auto params = WEIR_TRY(params_of<QueueStatsParams>(call));
  const LiveStack& stack = *WEIR_TRY(call.runtime.stack(call.peer, params.stack));
  call.runtime.queues().settle();
  if (const auto named = stack.plan().channels.find(params.queue); named != stack.plan().channels.end()) {
    return statistics_of_channel(stack.view(), params.queue, named->second);
  }
  std::vector<std::string> known;
  for (auto& [name, channel] : all_channels(stack.mounted())) {
    if (name == params.queue) return statistics_of_channel(stack.view(), name, channel);
    known.push_back(std::move(name));
  }
  return fail(Fault::not_found, "{} has no channel {}{}", in_quotes(params.stack), in_quotes(params.queue),
              suggestion(params.queue, known));
}

}  // namespace

std::vector<Method> reading_methods() {
  return {{"collect", Access::anyone, collect},
          {"get_queue_info", Access::anyone, get_queue_info},
          {"get_queue_stats", Access::anyone, get_queue_stats},
          {"show", Access::anyone, show},
          {"stage_info", Access::anyone, stage_info}};
}

}  // namespace weir::control
