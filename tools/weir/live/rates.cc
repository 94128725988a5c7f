#include "tools/weir/live/rates.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/names.hpp"

namespace weir::cli {
namespace {

constexpr std::array rate_keys{"read_bytes_per_second", "write_bytes_per_second", "data_calls_per_second",
                               "meta_calls_per_second", "waiting"};

/// The items of a list, by one of their fields.
class Lookup {
 public:
  Lookup(const Value& list, std::string_view key) {
    for (const Value& item : list.items) items_.emplace(text_at(item, key), &item);
  }
  const Value& operator[](const Value& key) const {
    static const Value nothing;
    const auto found = items_.find(key.text);
    return found == items_.end() ? nothing : *found->second;
  }

 private:
  std::map<std::string_view, const Value*> items_;
};

/// A counter that fell has restarted from 0.
double growth(double before, double after) { return after >= before ? after - before : after; }
double growth(const Value& before, const Value& after, std::string_view key) {
  return growth(number_at(before, key), number_at(after, key));
}

void add_percentiles(Value& channel, const Value& before, const Value& after) {
  std::map<double, double> earlier;
  for (const Value& bucket : items_at(before, "buckets")) {
    earlier[std::stod(bucket.items.at(0).text)] = std::stod(bucket.items.at(1).text);
  }
  std::map<double, double> top_by_calls_so_far;
  double total = 0;
  for (const Value& bucket : items_at(after, "buckets")) {
    const double top_ns = std::stod(bucket.items.at(0).text);
    total += growth(earlier[top_ns], std::stod(bucket.items.at(1).text));
    top_by_calls_so_far.emplace(total, top_ns);
  }
  if (total == 0) return;
  channel.add("p50_seconds", top_by_calls_so_far.lower_bound(0.5 * total)->second / 1e9);
  channel.add("p99_seconds", top_by_calls_so_far.lower_bound(0.99 * total)->second / 1e9);
}

using Channels = std::vector<const Value*>;

/// The channels that were removed, by the name of the channel that inherited their counts.
std::map<std::string, Channels> departures_between(const Value& before, const Value& after) {
  const Lookup remaining{field_of(after, "channels"), "name"};
  const auto remains = [&](const std::string& name) { return !remaining[name].is_null(); };
  std::map<std::string, Channels> departures;
  for (const Value& channel : items_at(before, "channels")) {
    const std::string& name = text_at(channel, "name");
    if (!remains(name)) departures[channel_inheriting_counts(name, remains)].push_back(&channel);
  }
  return departures;
}

Value channel_rates(const Value& before, const Value& after, const Channels& departed, double seconds) {
  const auto rate = [&](std::string_view key) {
    double grown = growth(before, after, key);
    for (const Value* channel : departed) grown -= number_at(*channel, key);
    return std::max(0.0, grown) / seconds;
  };
  return Value::map({{"name", field_of(after, "name")},
                     {"read_bytes_per_second", rate("read_bytes")},
                     {"write_bytes_per_second", rate("write_bytes")},
                     {"data_calls_per_second", rate("read_ops") + rate("write_ops") + rate("sync_ops")},
                     {"meta_calls_per_second", rate("meta_ops")},
                     {"waiting", rate("wait_seconds")},
                     {"limits", field_of(after, "limits")}});
}

Value stack_rates(const Value& before, const Value& after, double seconds) {
  Value stack = Value::map({{"mount", field_of(after, "mount")}, {"limits", field_of(after, "limits")}});
  const Lookup earlier_channels{field_of(before, "channels"), "name"};
  const Lookup earlier_latencies{field_of(before, "latencies"), "channel"};
  const Lookup latencies{field_of(after, "latencies"), "channel"};
  std::map<std::string, Channels> departures = departures_between(before, after);
  std::vector<Value> channels;
  for (const Value& channel : items_at(after, "channels")) {
    const Value& name = field_of(channel, "name");
    add_percentiles(
        channels.emplace_back(channel_rates(earlier_channels[name], channel, departures[name.text], seconds)),
        earlier_latencies[name], latencies[name]);
  }
  for (const char* key : rate_keys) {
    double sum = 0;
    for (const Value& channel : channels) sum += number_at(channel, key);
    stack.add(key, sum);
  }
  std::ranges::stable_sort(channels, std::greater{}, [](const Value& each) {
    return std::pair{number_at(each, rate_keys[0]) + number_at(each, rate_keys[1]),
                     number_at(each, rate_keys[3]) + number_at(each, rate_keys[4])};
  });
  stack.add("channels", Value::list(std::move(channels)));
  if (const Value* counters = after.find("counters")) stack.add("counters", *counters);

  const Lookup earlier_processes{field_of(before, "processes"), "pid"};
  std::vector<Value> processes;
  for (const Value& process : items_at(after, "processes")) {
    const Value& earlier = earlier_processes[field_of(process, "pid")];
    if (growth(earlier, process, "calls") + growth(earlier, process, "bytes") == 0) continue;
    processes.push_back(Value::map({{"pid", field_of(process, "pid")},
                                    {"program", field_of(process, "program")},
                                    {"channel", field_of(process, "channel")},
                                    {"bytes_per_second", growth(earlier, process, "bytes") / seconds},
                                    {"calls_per_second", growth(earlier, process, "calls") / seconds}}));
  }
  std::ranges::sort(processes, std::greater{}, [](const Value& each) {
    return std::pair{number_at(each, "bytes_per_second"), number_at(each, "calls_per_second")};
  });
  stack.add("processes", Value::list(std::move(processes)));
  return stack;
}

}  // namespace

Value rates_between(const Value& before, const Value& after) {
  const double seconds = std::max(1e-9, (number_at(after, "time_ns") - number_at(before, "time_ns")) / 1e9);
  Value rates = Value::map({{"seconds", seconds}});
  std::vector<Value>& stacks = rates.add("stacks", Value::list()).items;
  const Lookup earlier{field_of(before, "stacks"), "id"};
  for (const Value& stack : items_at(after, "stacks")) {
    stacks.push_back(stack_rates(earlier[field_of(stack, "id")], stack, seconds));
  }
  return rates;
}

std::string rate_text(double bytes_per_second) { return rounded_bytes(bytes_per_second) + "/s"; }

std::optional<std::pair<std::string, double>> nearest_limit(const Value& limits, const Value& rates) {
  const double read = number_at(rates, rate_keys[0]);
  const double written = number_at(rates, rate_keys[1]);
  const std::map<std::string, double> used{{"rate", read + written},
                                           {"read", read},
                                           {"write", written},
                                           {"iops", number_at(rates, rate_keys[2])},
                                           {"meta", number_at(rates, rate_keys[3])}};
  std::optional<std::pair<std::string, double>> nearest;
  for (const Value& limit : limits.items) {
    if (!used.contains(limit.key)) continue;
    const double most = number_at(limits, limit.key);
    const std::string prefix = limit.key == "rate" ? "" : limit.key + ' ';
    if (most == 0) return std::pair{prefix + "paused", 1.0};
    const double part = used.at(limit.key) / most;
    if (nearest && nearest->second >= part) continue;
    const bool counts_calls = limit.key == "iops" || limit.key == "meta";
    nearest = {prefix + (counts_calls ? to_text(CallRate{most}) : rate_text(most)), part};
  }
  return nearest;
}

}  // namespace weir::cli
