#include "controller/sim/model_node.hpp"

#include <weir/quantity.hpp>

#include "base/json.hpp"
#include "controller/engine/fields.hpp"

namespace weir::controller {
namespace {

std::string whole(double count) { return std::to_string(static_cast<uint64_t>(count)); }

}  // namespace

ModelNode::ModelNode(const std::vector<std::string>& stacks) {
  for (const std::string& stack : stacks) stacks_[stack];
}

std::string ModelNode::answer(std::string_view line, Instant now) {
  const Value request = parse_json(line).value_or(Value{});
  const std::string& method = field_of(request, "method").text;
  const auto reply = [](const char* key, const std::string& json) {
    return R"({"jsonrpc":"2.0","id":1,")" + std::string{key} + "\":" + json + "}\n";
  };
  if (method == "stage_info") return reply("result", to_json(describe()));
  if (method == "collect") return reply("result", collect(now));
  const Result<> changed = change(field_of(request, "params"), now);
  return changed ? reply("result", "{}") : reply("error", to_json(Value::map({{"message", changed.error().message}})));
}

Value ModelNode::describe() const {
  const Value modules = Value::list(
      {Value::map({{"role", "classifies"}}), Value::map({{"role", "limits"}}), Value::map({{"type", "priority"}})});
  Value stacks = Value::list();
  for (const auto& [mount, stack] : stacks_) {
    stacks.items.push_back(Value::map({{"mount", mount}, {"id", mount}, {"modules", modules}}));
  }
  return Value::map({{"stacks", stacks}});
}

/// Written as text, since a thousand of these share the processors with the controller that they measure.
std::string ModelNode::collect(Instant now) const {
  std::string text = R"({"time_ns":)" + std::to_string(now.time_since_epoch().count()) + R"(,"stacks":[)";
  for (const auto& [mount, stack] : stacks_) {
    text += (text.back() == '[' ? "" : ",") + (R"({"mount":)" + to_json(mount)) + R"(,"id":)" + to_json(mount) +
            R"(,"channels":[)";
    for (const auto& [name, counters] : stack.channels) {
      text.append(text.back() == '[' ? "" : ",").append(R"({"name":)").append(to_json(name));
      text.append(R"(,"read_bytes":)").append(whole(counters.read_bytes));
      text.append(R"(,"write_bytes":)").append(whole(counters.write_bytes));
      text.append(R"(,"read_ops":)").append(whole(counters.read_ops));
      text.append(R"(,"write_ops":)").append(whole(counters.write_ops));
      text.append(R"(,"sync_ops":0,"meta_ops":)").append(whole(counters.meta_ops));
      text.append(R"(,"wait_seconds":)").append(whole(counters.wait_seconds * 1e9)).append("e-9");
      if (counters.device_fraction)
        text.append(R"(,"device_fraction":)").append(std::to_string(*counters.device_fraction));
      text += '}';
    }
    text += "]}";
  }
  return text + "]}";
}

Result<> ModelNode::change(const Value& params, Instant now) {
  const auto found = stacks_.find(field_of(params, "stack").text);
  if (found == stacks_.end()) return fail("no such stack");
  Stack& stack = found->second;
  if (number_in(params, "term") < stack.term) return fail("stale term");
  stack.term = number_in(params, "term");
  stack.expires_at = now + parse_duration(field_of(params, "lease").text).value_or(0s);
  stack.limits.clear();
  for (const Value& channel : field_of(params, "channels").items) {
    Amounts& limits = stack.limits[channel.key] = no_limits;
    for (const Meter meter : all_meters) {
      if (channel.find(meter_names[meter]) != nullptr) limits[meter] = number_in(channel, meter_names[meter]);
    }
    stack.channels[channel.key];
  }
  return {};
}

Amounts ModelNode::limits(const std::string& stack, const std::string& channel, Instant now) const {
  const Stack& own = stacks_.at(stack);
  auto found = own.limits.find(channel);
  if (found == own.limits.end()) found = own.limits.find(channel.substr(0, channel.find('/')));
  return found == own.limits.end() || now >= own.expires_at ? no_limits : found->second;
}

}  // namespace weir::controller
