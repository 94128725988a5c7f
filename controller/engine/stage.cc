#include "controller/engine/stage.hpp"

#include <set>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/names.hpp"

namespace weir::controller {
namespace {

/// The rates that a token bucket accepts.
constexpr std::pair byte_rates{1.0, 0x1p44};
constexpr std::pair call_rates{0.001, 1e9};

bool has(const Value& modules, const char* key, std::string_view text) {
  return std::ranges::any_of(modules.items, [&](const Value& module) { return text_at(module, key) == text; });
}

bool schedules_by_priority(const Value& module) {
  if (text_at(module, "role") != "schedules") return false;
  if (module.find("channel_options") != nullptr)
    return std::ranges::count(items_at(module, "channel_options"), "priority", &Value::text) > 0;
  // Daemons of version 0.1.0 do not list the options. These two of their schedulers have priorities.
  return text_at(module, "type") == "priority" || text_at(module, "type") == "wfq";
}

/// Daemons of version 0.1.0 cannot, nor can every outside limiter. An overlay goes to the first limiter.
bool can_pool(const Value& modules) {
  const auto limits = [](const Value& module) { return text_at(module, "role") == "limits"; };
  const auto limiter = std::ranges::find_if(modules.items, limits);
  return limiter != modules.items.end() &&
         std::ranges::count(items_at(*limiter, "options"), "pooled", &Value::text) > 0;
}

/// Newcomers have used their parent's rates together with it, so each of them counts as having had an equal part.
void divide_pool(Flow& parent, const std::vector<Flow*>& newcomers) {
  for (const Meter meter : all_meters) {
    parent.sent[meter] /= static_cast<double>(newcomers.size() + 1);
    parent.promised[meter] /= static_cast<double>(newcomers.size() + 1);
  }
  for (Flow* flow : newcomers) {
    flow->sent = parent.sent;
    flow->promised = parent.promised;
  }
}

void write_rate(JsonWriter& json, Meter meter, double rate) {
  if (rate == 0) return json.text("paused");
  const auto [least, most] = counts_calls(meter) ? call_rates : byte_rates;
  std::array<char, 32> text{};
  char* end = std::to_chars(text.begin(), text.end(), std::clamp(rate, least, most), std::chars_format::fixed,
                            counts_calls(meter) ? 3 : 0)
                  .ptr;
  json.text({text.data(), counts_calls(meter) ? end : std::copy_n("B/s", 3, end)});
}

using CallsByLatency = std::map<double, double>;

std::map<std::string_view, CallsByLatency> latencies_in(const Value& stack) {
  std::map<std::string_view, CallsByLatency> channels;
  for (const Value& channel : items_at(stack, "latencies")) {
    CallsByLatency& calls = channels[text_at(channel, "channel")];
    for (const Value& bucket : items_at(channel, "buckets")) {
      if (bucket.items.size() == 2) calls[number_of(bucket.items[0])] += number_of(bucket.items[1]);
    }
  }
  return channels;
}

}  // namespace

void Stage::describe(const Value& stack) {
  const Value& modules = field_of(stack, "modules");
  const bool can_enforce = has(modules, "role", "classifies") && has(modules, "role", "limits");
  if (const std::string& new_id = text_at(stack, "id"); new_id != id) {
    if (!id.empty() && (can_enforce_ || !can_enforce)) return;
    *this = {};
    id = new_id;
  }
  modules_ = modules;
  can_enforce_ = can_enforce;
  pools_newcomers_ = can_pool(modules);
  can_time_ = flag_at(stack, "can_time");
}

void Stage::adopt(const Policies& policies, size_t share) {
  problems_.clear();
  if (!can_enforce_) problems_.emplace_back("the stack needs a classifier and a limiter, such as token_bucket");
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
    if (policy.priority && std::ranges::any_of(modules_.items, schedules_by_priority)) {
      schedule.add(name, Value::map({{"priority", Codec<Priority>::write(*policy.priority)}}));
    } else if (policy.priority) {
      lacks(policy, "a scheduler with priorities, such as `priority` or `wfq`");
    }
    if (policy.latency && !can_time_) lacks(policy, "a newer daemon to time its calls");
    flows[name].is_of_policy = true;
    flows[name].is_retired = false;
    for (auto made = flows.lower_bound(name + '/'); policy.per && made != flows.end(); ++made) {
      if (!made->first.starts_with(name + '/')) break;
      made->second.is_retired = false;
    }
  }

  Value limits = Value::map();
  if (const auto& cost = policies.shares[share].cost) limits.add("cost", Codec<CostModel>::write(*cost));
  if (pools_newcomers_) limits.add("pooled", true);
  decltype(rules_) members{{"rules", to_json(rules)}, {"limits", to_json(limits)}};
  if (!schedule.items.empty()) members.emplace_back("schedule", to_json(schedule));
  has_new_rules = has_new_rules || members != rules_;
  rules_ = std::move(members);
}

void Stage::init_flow(const std::string& name, Flow& flow, const Share& share) {
  // A channel that was made since the last round started with counters of 0, and with the rates of its parent.
  if (observation_count_ == 1) return;
  flow.observe({.calls_by_latency = CallsByLatency{}}, 0, share);
  const auto parent = flows.find(parent_channel(name));
  if (parent == flows.end()) return;
  flow.sent = parent->second.sent;
  flow.sent_marks = parent->second.sent_marks;
  flow.is_of_policy = parent->second.is_of_policy;
}

bool Stage::is_of_current_policy(const std::string& channel) const {
  return std::ranges::any_of(std::array{channel, parent_channel(channel)}, [&](const std::string& name) {
    const auto found = flows.find(name);
    return found != flows.end() && found->second.is_of_policy && !found->second.is_retired;
  });
}

void Stage::observe(const Value& stack, double node_seconds, const Share& share) {
  const double seconds = node_seconds - std::exchange(observed_at_, node_seconds);
  ++observation_count_;
  const std::vector<Value>& channels = items_at(stack, "channels");
  std::vector<std::pair<Flow*, const Value*>> listed;
  listed.reserve(channels.size());
  std::map<std::string, std::vector<Flow*>> newcomers;
  for (const Value& channel : channels) {
    const std::string& name = text_at(channel, "name");
    // An earlier controller's channel would stay for ever if an overlay gave it rates.
    if (flag_at(channel, "kept") && !is_of_current_policy(name)) continue;
    const auto [entry, is_new] = flows.try_emplace(name);
    if (is_new) init_flow(name, entry->second, share);
    if (is_new && pools_newcomers_) newcomers[parent_channel(name)].push_back(&entry->second);
    entry->second.listed_in = observation_count_;
    listed.emplace_back(&entry->second, &channel);
  }
  for (const auto& [name, members] : newcomers) {
    if (const auto parent = flows.find(name); parent != flows.end()) divide_pool(parent->second, members);
  }
  const auto remains = [&](const std::string& name) {
    return flows.contains(name) && flows[name].listed_in == observation_count_;
  };
  for (const auto& [name, flow] : flows) {
    if (flow.listed_in + 1 != observation_count_) continue;
    // Also `default`, since a channel may have a slash in its name without having been made by a `per` rule.
    for (const std::string& inheritor : {channel_inheriting_counts(name, remains), std::string{"default"}}) {
      if (remains(inheritor)) flows[inheritor].inherited_in = observation_count_;
    }
  }
  std::map<std::string_view, CallsByLatency> latencies = latencies_in(stack);
  const bool is_timed = stack.find("latencies") != nullptr;
  for (const auto& [flow, channel] : listed) {
    Counters counters = Counters::from(*channel);
    if (is_timed) counters.calls_by_latency = std::move(latencies[text_at(*channel, "name")]);
    // Inherited counts are no demand, so a flow that got any only starts a new interval.
    flow->observe(counters, flow->inherited_in == observation_count_ ? 0 : seconds, share);
  }
  std::erase_if(flows, [&](const auto& entry) {
    const auto& [name, flow] = entry;
    return flow.listed_in != observation_count_ && (!flow.is_of_policy || name.find('/') != std::string::npos);
  });
}

void Stage::write_overlay(JsonWriter& json) const {
  for (const auto& [key, value] : rules_) json.key(key).raw(value);
  const auto write_rates = [&](const Flow& flow) {
    for (const Meter meter : all_meters) {
      if (flow.sent[meter] == unbounded) continue;
      write_rate(json.key(meter_names[meter]), meter, flow.bucket_rate(meter, flow.sent[meter]));
    }
    if (flow.sent_marks.burst_seconds == 0 || flow.sent[all_bytes] == unbounded) return;
    const double burst = flow.bucket_rate(all_bytes, flow.sent[all_bytes]) * flow.sent_marks.burst_seconds;
    json.key("burst").text(fmt::format("{:.0f}B", std::clamp(burst, byte_rates.first, byte_rates.second)));
  };
  json.key("channels").object([&] {
    for (const auto& entry : flows) {
      if (!entry.second.is_retired) json.key(entry.first).object([&] { write_rates(entry.second); });
    }
  });
  write_marked(json, "timed", &Flow::Marks::is_timed);
  write_marked(json, "write_back", &Flow::Marks::writes_back);
}

/// A channel that a `per` rule made follows its parent.
void Stage::write_marked(JsonWriter& json, const char* key, bool Flow::Marks::*mark) const {
  std::set<std::string> names;
  for (const auto& [name, flow] : flows) {
    if (flow.sent_marks.*mark) names.insert({name, parent_channel(name)});
  }
  if (names.empty() || !can_time_) return;
  json.key(key).list([&] {
    for (const std::string& name : names) json.text(name);
  });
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
