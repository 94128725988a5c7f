// The calls behind `weir top`, `weir explain` and the metrics, and `events`, which a controller may poll.
#include <weir/quantity.hpp>

#include "runtime/control/params.hpp"
#include "runtime/mount/explain.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir::control {
namespace {

/// Lowers `limits` to the rates among `options`, as numbers.
void add_limits(Value& limits, const Value& options) {
  for (const Value& option : options.items) {
    const auto per_second = [](auto rate) { return rate.per_second; };
    Result<double> rate = std::numeric_limits<double>::infinity();
    if (option.key == "iops" || option.key == "meta") rate = parse_call_rate(option.text).map(per_second);
    if (option.key == "rate" || option.key == "read" || option.key == "write") {
      rate = parse_byte_rate(option.text).map(per_second);
    }
    if (!rate || *rate == std::numeric_limits<double>::infinity()) continue;
    const Value* other = limits.find(option.key);
    if (other == nullptr || std::stod(other->text) > *rate) limits.set(option.key, *rate);
  }
}

Result<Value> statistics_with_limits(const LiveStack& stack) {
  Value statistics = statistics_of(stack.mounted());
  statistics.add("id", std::to_string(uint64_t(stack.id())));
  statistics.add("version", stack.settings().version);
  Value document = WEIR_TRY(stack.in_force(Moment::now()));
  Value of_stack = Value::map();
  std::map<std::string, Value, std::less<>> of_channels;
  for (const Value& module : modules_of(document)) {
    if (!has_role(module, Role::limits)) continue;
    add_limits(of_stack, module);
    if (const Value* channels = module.find("channels")) {
      for (const Value& channel : channels->items) add_limits(of_channels[channel.key], channel);
    }
  }
  for (Value& channel : statistics.find("channels")->items) {
    std::string_view name = text_at(channel, "name");
    // A channel that a `per` rule made has its parent's limits, unless it has its own.
    while (!of_channels.contains(name) && name.find('/') != std::string_view::npos &&
           !stack.plan().channels.contains(std::string{name})) {
      name = name.substr(0, name.rfind('/'));
    }
    const auto own = of_channels.find(name);
    channel.add("limits", own == of_channels.end() || own->second.is_null() ? Value::map() : own->second);
  }
  statistics.add("limits", std::move(of_stack));
  return statistics;
}

struct ActivityParams : SomeStacksParams {
  bool sample = true;
  bool histograms = false;
  static constexpr auto fields = with<SomeStacksParams>(
      field("sample", &ActivityParams::sample, "Gather latencies and processes too"),
      field("histograms", &ActivityParams::histograms, "Add the histograms that the metrics have"));
};

Result<Value> activity(Call& call) {
  const auto params = WEIR_TRY(params_of<ActivityParams>(call));
  call.runtime.queues().settle();
  return describe_stacks(call, params, time_now(), [&](LiveStack& stack) -> Result<Value> {
    Value statistics = WEIR_TRY(statistics_with_limits(stack));
    if (params.histograms)
      statistics.add("histograms", stack.watch().histograms(stack.mounted(), Moment::now().steady));
    if (!params.sample) return statistics;
    Value sampled = stack.watch().activity(stack.mounted(), Moment::now().steady);
    std::ranges::move(sampled.items, std::back_inserter(statistics.items));
    return statistics;
  });
}

struct EventsParams : SomeStacksParams {
  uint64_t since_ns = 0;
  static constexpr auto fields =
      with<SomeStacksParams>(field("since_ns", &EventsParams::since_ns, "The time_ns of the last answer"));
};

Result<Value> events(Call& call) {
  const auto params = WEIR_TRY(params_of<EventsParams>(call));
  const Instant since{Duration{std::min<uint64_t>(params.since_ns, INT64_MAX)}};
  return describe_stacks(call, params, time_now(), [&](LiveStack& stack) {
    return Value::map({{"mount", stack.plan().mount.text()},
                       {"unmatched", unmatched_callers(stack.mounted(), since)},
                       {"backlogs", stack.watch().backlogs(stack.mounted(), stack.settings(), Moment::now().steady)}});
  });
}

Result<Value> explain_request(Call& call) {
  auto query = WEIR_TRY(read_explain_params(call.params));
  if (!query.user) query.user = std::to_string(call.peer.user);
  std::map<uint32_t, std::pair<size_t, const LiveStack*>> by_layer;
  for (const LiveStack* stack : call.runtime.stacks(call.peer)) {
    auto& [longest, chosen] = by_layer[stack->layer()];
    const size_t length = governed_prefix_length(stack->plan().mount, stack->plan().resolved_path, query.path);
    if (length > longest) std::tie(longest, chosen) = std::pair{length, stack};
  }
  Value stacks = Value::list();
  for (const auto& [layer, choice] : by_layer) {
    if (choice.second == nullptr) continue;
    const Value document = WEIR_TRY(choice.second->in_force(Moment::now()));
    stacks.items.push_back(WEIR_TRY(explain(document, query)));
  }
  return Value::map({{"stacks", stacks}});
}

}  // namespace

std::vector<Method> monitoring_methods() {
  return {{"activity", Access::anyone, activity},
          {"events", Access::anyone, events},
          {"explain", Access::anyone, explain_request}};
}

}  // namespace weir::control
