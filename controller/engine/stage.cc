#include "controller/engine/stage.hpp"

#include <fmt/core.h>

#include <weir/text.hpp>

#include "base/json.hpp"
#include "controller/engine/fields.hpp"

namespace weir::controller {
namespace {

/// The range of a token bucket.
constexpr std::pair byte_rates{1.0, 0x1p44};
constexpr std::pair call_rates{0.001, 1e9};

bool has(const Value& modules, const char* key, std::string_view text) {
  return std::ranges::any_of(modules.items, [&](const Value& module) { return field_of(module, key).text == text; });
}

void append_rate(std::string& text, Meter meter, double rate) {
  const auto [least, most] = counts_calls(meter) ? call_rates : byte_rates;
  text.append("\"").append(meter_names[meter]).append("\":\"");
  if (rate == 0) {
    text += "paused\"";
    return;
  }
  std::array<char, 32> digits{};
  const auto written = std::to_chars(digits.begin(), digits.end(), std::clamp(rate, least, most),
                                     std::chars_format::fixed, counts_calls(meter) ? 3 : 0);
  text.append(digits.data(), written.ptr).append(counts_calls(meter) ? "\"" : "B/s\"");
}

}  // namespace

void Stage::describe(const Value& stack) {
  const Value& modules = field_of(stack, "modules");
  const bool can_enforce = has(modules, "role", "classifies") && has(modules, "role", "limits");
  if (const std::string& new_id = field_of(stack, "id").text; new_id != id) {
    if (!id.empty() && (can_enforce_ || !can_enforce)) return;
    *this = {};
    id = new_id;
  }
  modules_ = modules;
  can_enforce_ = can_enforce;
}

void Stage::adopt(const Policies& policies, size_t share) {
  problems_.clear();
  if (!can_enforce_) problems_.emplace_back("the stack needs a classifier and a token_bucket");
  const auto lacks = [&](const Policy& policy, const std::string& what) {
    problems_.push_back(
        fmt::format("the policy {} needs {}, which the stack lacks", in_quotes(policy.name.value), what));
  };

  for (auto& [name, flow] : flows) flow.is_retired = flow.is_of_policy;
  Value rules = Value::list();
  Value schedule = Value::map();
  for (const size_t number : policies.rule_order) {
    const Policy& policy = policies.policies[number];
    if (!policy.is_in(share)) continue;
    const std::string& name = policy.name.value;
    Value& rule = rules.items.emplace_back(Value::map({{"channel", name}}));
    if (!policy.match.is_null()) rule.add("match", policy.match);
    if (policy.per) rule.add("per", Codec<Per>::write(*policy.per));
    if (policy.route && has(modules_, "id", *policy.route)) {
      rule.add("next", *policy.route);
    } else if (policy.route) {
      lacks(policy, fmt::format("a module {}", in_quotes(*policy.route)));
    }
    if (policy.priority && (has(modules_, "type", "priority") || has(modules_, "type", "wfq"))) {
      schedule.add(name, Value::map({{"priority", Codec<Priority>::write(*policy.priority)}}));
    } else if (policy.priority) {
      lacks(policy, "a `priority` or `wfq` scheduler");
    }
    flows[name].is_of_policy = true;
    flows[name].is_retired = false;
    for (auto made = flows.lower_bound(name + '/'); policy.per && made != flows.end(); ++made) {
      if (!made->first.starts_with(name + '/')) break;
      made->second.is_retired = false;
    }
  }

  Value limits = Value::map();
  if (const auto& cost = policies.shares[share].cost) limits.add("cost", Codec<CostModel>::write(*cost));
  std::string text = "\"rules\":" + to_json(rules) + ",\"limits\":" + to_json(limits);
  if (!schedule.items.empty()) text += ",\"schedule\":" + to_json(schedule);
  has_new_rules = has_new_rules || text != rules_;
  rules_ = std::move(text);
}

void Stage::welcome(const std::string& name, Flow& flow, const Share& share) {
  // A channel that was made since the last round started from nothing, under the rates of the one it came from.
  const bool is_just_made = observation_count_ > 1;
  if (is_just_made) flow.observe({}, 0, share);
  const auto parent = flows.find(name.substr(0, name.find('/')));
  if (parent == flows.end() || &parent->second == &flow) return;
  parent->second.has_made_channels = true;
  if (!is_just_made) return;
  flow.sent = parent->second.sent;
  flow.is_of_policy = parent->second.is_of_policy;
}

void Stage::observe(const Value& stack, double node_seconds, const Share& share) {
  const double seconds = node_seconds - std::exchange(observed_at_, node_seconds);
  ++observation_count_;
  const std::vector<Value>& channels = field_of(stack, "channels").items;
  std::vector<std::pair<Flow*, const Value*>> heirs;
  size_t staying = 0;
  for (const Value& channel : channels) {
    const std::string& name = field_of(channel, "name").text;
    const auto [entry, is_new] = flows.try_emplace(name);
    Flow& flow = entry->second;
    if (is_new) welcome(name, flow, share);
    if (std::exchange(flow.listed_in, observation_count_) + 1 == observation_count_) ++staying;
    if (flow.has_made_channels || name == "default") {
      heirs.emplace_back(&flow, &channel);
    } else {
      flow.observe(Counters::from(channel), seconds, share);
    }
  }
  // All that a channel ever counted is added to one of these when it goes, and that is no demand.
  const bool has_any_gone = staying < std::exchange(listed_count_, channels.size());
  for (const auto& [flow, channel] : heirs) flow->observe(Counters::from(*channel), has_any_gone ? 0 : seconds, share);
  std::erase_if(flows, [&](const auto& entry) {
    const auto& [name, flow] = entry;
    return flow.listed_in != observation_count_ && (!flow.is_of_policy || name.find('/') != std::string::npos);
  });
}

std::string Stage::order(std::string_view head) const {
  std::string text = "{";
  text.append(head).append(",").append(rules_).append(",\"channels\":{");
  for (const auto& [name, flow] : flows) {
    if (flow.is_retired) continue;
    text.append(text.back() == '{' ? "" : ",").append(to_json(name)).append(":{");
    for (const Meter meter : all_meters) {
      if (flow.sent[meter] == unbounded) continue;
      if (text.back() != '{') text += ',';
      append_rate(text, meter, flow.bucket_rate(meter, flow.sent[meter]));
    }
    text += '}';
  }
  return text + "}}";
}

void Stage::confirm() {
  if (!has_new_rules) std::erase_if(flows, [](const auto& entry) { return entry.second.is_retired; });
  for (auto& [name, flow] : flows) flow.promised = flow.sent;
}

void Stage::forget_promises() {
  for (auto& [name, flow] : flows) flow.promised = flow.sent = {};
  has_new_rules = true;
}

}  // namespace weir::controller
