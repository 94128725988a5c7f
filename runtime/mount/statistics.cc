#include "runtime/mount/statistics.hpp"

#include <weir/caller_table.hpp>

#include "runtime/mount/made_channels.hpp"

namespace weir {

ChannelTotals totals_of(const StackView& stack, ChannelId channel) {
  const ChannelCounters& counters = stack.counters(channel);
  ChannelTotals totals{.sync_ops = counters.sync_calls,
                       .meta_ops = counters.metadata_calls,
                       .waited = Duration{counters.wait_ns.load()}};
  const auto add = [&](const CounterShard& shard) {
    const auto& [read, written] = shard.moved;
    totals.read_bytes += read.bytes;
    totals.read_ops += read.calls;
    totals.write_bytes += written.bytes;
    totals.write_ops += written.calls;
  };
  add(counters.common);
  std::ranges::for_each(stack.shards(channel), add);
  if (stack.callers == nullptr || channel != default_channel) return totals;
  for (const CallerTable::Counts& counts : stack.callers->header().counts) {
    totals.read_ops += counts.read_calls;
    totals.read_bytes += counts.read_bytes;
    totals.meta_ops += counts.metadata_calls;
  }
  return totals;
}

std::vector<std::pair<std::string, ChannelId>> all_channels(const MountedStack& stack) {
  const ChannelIds& named = stack.plan().channels;
  std::vector<std::pair<std::string, ChannelId>> channels{named.begin(), named.end()};
  if (auto made = made_channels_of(stack.view(), named); !made.empty()) {
    std::ranges::move(made, std::back_inserter(channels));
    std::ranges::sort(channels);
  }
  std::stable_partition(channels.begin(), channels.end(),
                        [](const auto& channel) { return channel.second == default_channel; });
  return channels;
}

bool is_kept(const MountedStack& stack, ChannelId channel) {
  const auto number = static_cast<uint32_t>(channel);
  if (number >= first_made_channel) channel = stack.view().made_channels()[number - first_made_channel].parent;
  return stack.plan().kept_channels.contains(channel);
}

Value statistics_of_channel(const StackView& stack, const std::string& name, ChannelId channel) {
  const ChannelTotals totals = totals_of(stack, channel);
  Value statistics = Value::map();
  statistics.items.reserve(8);
  statistics.add("name", name);
  statistics.add("read_bytes", totals.read_bytes);
  statistics.add("write_bytes", totals.write_bytes);
  statistics.add("read_ops", totals.read_ops);
  statistics.add("write_ops", totals.write_ops);
  statistics.add("sync_ops", totals.sync_ops);
  statistics.add("meta_ops", totals.meta_ops);
  statistics.add("wait_seconds", std::chrono::duration<double>{totals.waited}.count());
  return statistics;
}

/// Those of one name are added up.
static Value counters_of_modules(const MountedStack& stack) {
  Value counters = Value::map();
  for (size_t index = 0; const PlannedModule& module : stack.plan().modules) {
    const auto* count = reinterpret_cast<const std::atomic<uint64_t>*>(stack.view().shared(index++).data());
    for (const CounterName& counter : std::span{module.type->counters, module.type->counter_count}) {
      const Value* earlier = counters.find(counter.name);
      counters.set(counter.name, *count++ + (earlier != nullptr ? std::stoull(earlier->text) : uint64_t{0}));
    }
  }
  return counters;
}

Value statistics_of(const MountedStack& stack) {
  Value channels = Value::list();
  for (const auto& [name, channel] : all_channels(stack)) {
    channels.items.push_back(statistics_of_channel(stack.view(), name, channel));
  }
  Value statistics = Value::map({{"mount", stack.plan().mount.text()}});
  statistics.add("channels", std::move(channels));
  if (Value counters = counters_of_modules(stack); !counters.items.empty())
    statistics.add("counters", std::move(counters));
  return statistics;
}

}  // namespace weir
