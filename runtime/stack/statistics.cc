#include "runtime/stack/statistics.hpp"

#include <grp.h>
#include <pwd.h>

#include <algorithm>

namespace weir {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): one thread calls the runtime.
std::string value_name(const MadeChannel& made) {
  const uint32_t number = made.number;
  if (made.per == Per::job) return {made.job.data(), std::min<size_t>(made.job_length, made.job.size())};
  if (const passwd* user = made.per == Per::user ? getpwuid(number) : nullptr) return user->pw_name;
  if (const group* team = made.per == Per::group ? getgrgid(number) : nullptr) return team->gr_name;
  return std::to_string(number);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

ChannelTotals totals_of(const StackView& stack, ChannelId channel) {
  const ChannelCounters& counters = stack.counters(channel);
  ChannelTotals totals{.sync_ops = counters.sync_calls,
                       .meta_ops = counters.metadata_calls,
                       .waited = Duration{counters.wait_ns.load()}};
  const auto add = [&](const Lane& lane) {
    const auto& [read, written] = lane.moved;
    totals.read_bytes += read.bytes;
    totals.read_ops += read.calls;
    totals.write_bytes += written.bytes;
    totals.write_ops += written.calls;
  };
  add(counters.common);
  std::ranges::for_each(stack.lanes(channel), add);
  return totals;
}

std::vector<std::pair<std::string, ChannelId>> all_channels(const MountedStack& stack) {
  const ChannelIds& named = stack.plan().channels;
  std::vector<std::pair<std::string, ChannelId>> channels{named.begin(), named.end()};
  if (!stack.view().made_channels().empty()) {
    std::map<ChannelId, std::string_view> names;
    for (const auto& [name, channel] : named) names[channel] = name;
    for (uint32_t index = 0; const MadeChannel& made : stack.view().made_channels()) {
      const ChannelId channel{first_made_channel + index++};
      if (made.is_named == 0) continue;
      if (const auto parent = names.find(ChannelId{made.parent}); parent != names.end()) {
        channels.emplace_back(std::string{parent->second} + '/' + value_name(made), channel);
      }
    }
    std::ranges::sort(channels);
  }
  std::ranges::stable_partition(channels, [](const auto& channel) { return channel.second == default_channel; });
  return channels;
}

Value statistics_of(const MountedStack& stack) {
  Value channels = Value::list();
  for (const auto& [name, channel] : all_channels(stack)) {
    const ChannelTotals totals = totals_of(stack.view(), channel);
    channels.items.push_back(Value::map({{"name", name},
                                         {"read_bytes", totals.read_bytes},
                                         {"write_bytes", totals.write_bytes},
                                         {"read_ops", totals.read_ops},
                                         {"write_ops", totals.write_ops},
                                         {"sync_ops", totals.sync_ops},
                                         {"meta_ops", totals.meta_ops},
                                         {"wait_seconds", std::chrono::duration<double>{totals.waited}.count()}}));
  }
  Value statistics = Value::map({{"mount", stack.plan().mount.text()}});
  statistics.add("channels", std::move(channels));
  return statistics;
}

}  // namespace weir
