#include "controller/sim/model_node.hpp"

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/names.hpp"

namespace weir::controller {
namespace {

std::string whole(double count) { return std::to_string(static_cast<uint64_t>(count)); }

void write_channel(JsonWriter& json, const std::string& name, const Counters& counters) {
  json.key("name").text(name);
  json.key("read_bytes").raw(whole(counters.read_bytes));
  json.key("write_bytes").raw(whole(counters.write_bytes));
  json.key("read_ops").raw(whole(counters.read_ops));
  json.key("write_ops").raw(whole(counters.write_ops));
  json.key("sync_ops").raw("0");
  json.key("meta_ops").raw(whole(counters.meta_ops));
  json.key("wait_seconds").raw(whole(counters.wait_seconds * 1e9) + "e-9");
  if (counters.device_fraction) json.key("device_fraction").value(*counters.device_fraction);
}

Value latencies_of(const std::map<std::string, Counters>& channels, const std::set<std::string>& timed) {
  Value list = Value::list();
  for (const auto& [name, counters] : channels) {
    if (!counters.calls_by_latency || !timed.contains(parent_channel(name))) continue;
    Value buckets = Value::list();
    for (const auto& [nanoseconds, calls] : *counters.calls_by_latency)
      buckets.items.push_back(Value::list({nanoseconds, calls}));
    list.items.push_back(Value::map({{"channel", name}, {"buckets", buckets}}));
  }
  return list;
}

}  // namespace

ModelNode::ModelNode(const std::vector<std::string>& stacks) {
  for (const std::string& stack : stacks) stacks_[stack];
}

std::string ModelNode::answer(std::string_view line, Instant now) {
  const Value request = parse_json(line).value_or(Value{});
  const std::string& method = text_at(request, "method");
  const auto write_counters = [&](JsonWriter& json) { json.object([&] { collect(json, now); }); };
  if (method == "stage_info") return control::result_response("1", describe()) + '\n';
  if (method == "collect") return control::result_response("1", write_counters) + '\n';
  const Result<> changed = change(field_of(request, "params"), now);
  return (changed ? control::result_response("1", Value::map()) : control::error_response("1", changed.error())) + '\n';
}

Value ModelNode::describe() const {
  const Value modules = Value::list(
      {Value::map({{"role", "classifies"}}), Value::map({{"role", "limits"}, {"options", Value::list({"pooled"})}}),
       Value::map({{"role", "schedules"}, {"channel_options", Value::list({"priority"})}})});
  Value stacks = Value::list();
  for (const auto& [mount, stack] : stacks_) {
    stacks.items.push_back(Value::map({{"mount", mount}, {"id", mount}, {"can_time", true}, {"modules", modules}}));
  }
  return Value::map({{"stacks", stacks}});
}

/// Builds no tree, since a thousand models share the processors with the controller that they measure.
void ModelNode::collect(JsonWriter& json, Instant now) const {
  const auto write_stack = [&](const std::string& mount, const Stack& stack) {
    json.key("mount").text(mount);
    json.key("id").text(mount);
    if (!stack.timed.empty()) json.key("latencies").value(latencies_of(stack.channels, stack.timed));
    json.key("channels").list([&] {
      for (const auto& channel : stack.channels)
        json.object([&] { write_channel(json, channel.first, channel.second); });
    });
  };
  json.key("time_ns").value(now.time_since_epoch().count());
  json.key("stacks").list([&] {
    for (const auto& stack : stacks_) json.object([&] { write_stack(stack.first, stack.second); });
  });
}

Result<> ModelNode::change(const Value& params, Instant now) {
  const auto found = stacks_.find(text_at(params, "stack"));
  if (found == stacks_.end()) return fail("no such stack");
  Stack& stack = found->second;
  if (number_at(params, "term") < stack.term) return fail("stale term");
  stack.term = number_at(params, "term");
  stack.expires_at = now + parse_duration(text_at(params, "lease")).value_or(0s);
  stack.is_pooled = flag_at(field_of(params, "limits"), "pooled");
  stack.timed.clear();
  for (const Value& channel : items_at(params, "timed")) stack.timed.insert(channel.text);
  stack.limits.clear();
  for (const Value& channel : items_at(params, "channels")) {
    Amounts& limits = stack.limits[channel.key] = no_limits;
    for (const Meter meter : all_meters) {
      if (channel.find(meter_names[meter]) != nullptr) limits[meter] = number_at(channel, meter_names[meter]);
    }
    stack.channels[channel.key];
  }
  return {};
}

std::string ModelNode::bucket_of(const std::string& stack, const std::string& channel) const {
  const Stack& own = stacks_.at(stack);
  const bool is_in_pool =
      own.is_pooled && !own.limits.contains(channel) && own.limits.contains(parent_channel(channel));
  return is_in_pool ? parent_channel(channel) : channel;
}

Amounts ModelNode::limits(const std::string& stack, const std::string& channel, Instant now) const {
  const Stack& own = stacks_.at(stack);
  auto found = own.limits.find(channel);
  if (found == own.limits.end()) found = own.limits.find(parent_channel(channel));
  return found == own.limits.end() || now >= own.expires_at ? no_limits : found->second;
}

}  // namespace weir::controller
