#include "runtime/mount/latencies.hpp"

#include <set>

#include "runtime/mount/made_channels.hpp"

namespace weir {
namespace {

constexpr Duration turn_time = 1s;

uint32_t place_key(ChannelId channel) { return static_cast<uint32_t>(channel) + 1; }

/// Gives each of the `timed` keys a place: a free one, or else another channel's.
void reserve_places(Activity& activity, const std::set<uint32_t>& timed) {
  for (const uint32_t key : timed) {
    if (std::ranges::any_of(activity.channels, [&](const auto& place) { return place.key == key; })) continue;
    const auto claim = [&](bool evicts) {
      return std::ranges::any_of(activity.channels, [&](Activity::Latencies& place) {
        uint32_t found = place.key;
        return (evicts ? !timed.contains(found) : found == 0) && place.key.compare_exchange_strong(found, key);
      });
    };
    if (!claim(false) && !claim(true)) return;
  }
}

}  // namespace

void LatencyCollector::collect(const MountedStack& stack, Instant now) {
  const StackView& view = stack.view();
  Activity& activity = view.header().activity;
  std::map<uint32_t, std::string> names;
  for (const Activity::Latencies& place : activity.channels) names[place.key];
  const bool is_turn_over = !names.contains(0) && now >= next_turn_;
  if (is_turn_over) next_turn_ = now + turn_time;

  std::set<uint32_t> timed;
  for (const auto& [name, channel] : stack.plan().channels) {
    if (names.contains(place_key(channel))) names[place_key(channel)] = name;
    if (!view.counters(channel).is_timed) continue;
    timed.insert(place_key(channel));
    recent_[name].busy_at = now;
  }
  for (auto& [name, channel] : made_channels_of(view, stack.plan().channels)) {
    names[place_key(channel)] = std::move(name);
  }

  for (Activity::Latencies& place : activity.channels) {
    const uint32_t key = place.key;
    // A place that a client has just taken waits for the next time.
    if (key == 0 || !names.contains(key)) continue;
    Counts calls{};
    std::ranges::transform(place.calls, calls.begin(), [](auto& count) { return count == 0 ? 0 : count.exchange(0); });
    const std::string& name = names[key];
    if (!name.empty() && calls != Counts{}) add(stack, name, calls, now);
    const auto own = recent_.find(name);
    const bool is_idle = own == recent_.end() || now - own->second.busy_at > idle_time;
    if ((is_idle || is_turn_over) && !timed.contains(key)) place.key = 0;
  }
  std::erase_if(recent_, [&](const auto& each) { return now - each.second.busy_at > idle_time; });
  reserve_places(activity, timed);
}

void LatencyCollector::add(const MountedStack& stack, const std::string& channel, const Counts& calls, Instant now) {
  Recent& recent = recent_[channel];
  recent.busy_at = now;
  Histogram& histogram =
      histogram_of(stack, stack.plan().channels.contains(channel) ? channel : parent_channel(channel));
  for (size_t bucket = 0; bucket < calls.size(); ++bucket) {
    recent.calls.at(bucket) += calls.at(bucket);
    // Each power of two is the top of one of Activity's buckets, so none of those is split.
    const Duration top = Activity::top_of(bucket);
    const auto exponent = static_cast<size_t>(std::bit_width(static_cast<uint64_t>(top.count() - 1)));
    const size_t own = std::max(exponent, Histogram::first_exponent) - Histogram::first_exponent;
    histogram.calls.at(std::min(own, histogram.calls.size() - 1)) += calls.at(bucket);
    const std::chrono::duration<double> middle = (top + (bucket == 0 ? 0s : Activity::top_of(bucket - 1))) / 2;
    histogram.sum_seconds += middle.count() * static_cast<double>(calls.at(bucket));
  }
}

LatencyCollector::Histogram& LatencyCollector::histogram_of(const MountedStack& stack, const std::string& channel) {
  const auto has_room = [&] {
    return histograms_.contains(channel) || histograms_.size() - histograms_.count("") < most_histograms;
  };
  // A channel that has gone keeps its histogram until the room is needed, since it may come back with an overlay.
  if (!has_room()) {
    std::erase_if(histograms_,
                  [&](const auto& each) { return !each.first.empty() && !stack.plan().channels.contains(each.first); });
  }
  return histograms_[has_room() ? channel : ""];
}

Value LatencyCollector::recent() const {
  Value list = Value::list();
  for (const auto& [name, own] : recent_) {
    Value buckets = Value::list();
    for (size_t bucket = 0; bucket < own.calls.size(); ++bucket) {
      const uint64_t calls = own.calls.at(bucket);
      if (calls != 0) buckets.items.push_back(Value::list({Activity::top_of(bucket).count(), calls}));
    }
    list.items.push_back(Value::map({{"channel", name}, {"buckets", buckets}}));
  }
  return list;
}

Value LatencyCollector::histograms(const MountedStack& stack) {
  // Prometheus misses the calls that a series has when it first appears.
  if (stack.plan().channels.size() <= most_histograms) {
    for (const auto& [name, channel] : stack.plan().channels) histogram_of(stack, name);
  }
  Value list = Value::list();
  for (const auto& [name, own] : histograms_) {
    Value buckets = Value::list();
    for (size_t bucket = 0; bucket < own.calls.size(); ++bucket) {
      const Value bound = bucket + 1 < own.calls.size() ? uint64_t{1} << (Histogram::first_exponent + bucket) : Value{};
      buckets.items.push_back(Value::list({bound, own.calls.at(bucket)}));
    }
    list.items.push_back(Value::map({{"channel", name}, {"buckets", buckets}, {"sum_seconds", own.sum_seconds}}));
  }
  return list;
}

}  // namespace weir
