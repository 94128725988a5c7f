#include "runtime/mount/watch.hpp"

#include <cstring>
#include <weir/unmatched.hpp>

#include "runtime/mount/made_channels.hpp"
#include "runtime/mount/statistics.hpp"

namespace weir {
namespace {

constexpr Duration watch_time = 10s;
/// Waiters add to their channel's waiting time at least this often.
constexpr Duration backlog_window = 1s;
constexpr Duration reclaim_interval = 1s;
constexpr Duration idle_time = 1min;
/// When the table is nearly full.
constexpr Duration least_idle_time = 3s;

template <size_t size>
std::string text_in(const std::array<char, size>& letters) {
  const std::array<char, size> copy = letters;
  return {copy.data(), ::strnlen(copy.data(), size)};
}

template <class Entry>
void free_place(Entry& entry) {
  std::memset(static_cast<void*>(&entry), 0, sizeof entry);
}

}  // namespace

Value Watch::activity(const MountedStack& stack, Instant now) {
  Activity& activity = stack.view().header().activity;
  const int64_t now_ns = now.time_since_epoch().count();
  if (activity.watched_until_ns < now_ns) {
    std::ranges::for_each(activity.channels, free_place<Activity::Latencies>);
    std::ranges::for_each(activity.processes, free_place<Activity::Process>);
  }
  activity.watched_until_ns = now_ns + watch_time.count();
  // Each thread reports what its pass covered when it next asks for one.
  stack.view().recall_leases();

  std::map<ChannelId, std::string> names;
  for (auto& [name, channel] : all_channels(stack)) names[channel] = std::move(name);
  Value latencies = Value::list();
  for (size_t index = 0; Activity::Latencies & entry : activity.channels) {
    Use& use = sampled_.at(index++);
    const uint32_t key = entry.key;
    if (key == 0) continue;
    Value buckets = Value::list();
    uint64_t total = key;
    for (size_t bucket = 0; bucket < Activity::bucket_count; ++bucket) {
      const uint32_t calls = entry.calls.at(bucket);
      total += calls;
      if (calls != 0) buckets.items.push_back(Value::list({Activity::top_of(bucket).count(), calls}));
    }
    latencies.items.push_back(Value::map({{"channel", names[ChannelId{key - 1}]}, {"buckets", buckets}}));
    if (total != use.amount) use = {now, total};
    if (now - use.since > watch_time) free_place(entry);
  }

  Value processes = Value::list();
  for (Activity::Process& entry : activity.processes) {
    const uint32_t key = entry.key;
    if (key == 0) continue;
    processes.items.push_back(Value::map({{"pid", key - 1},
                                          {"program", text_in(entry.program)},
                                          {"channel", names[ChannelId{entry.channel}]},
                                          {"bytes", entry.bytes.load()},
                                          {"calls", entry.calls.load()}}));
    if (entry.seen_at_ns < now_ns - least_idle_time.count()) free_place(entry);
  }
  return Value::map({{"latencies", latencies}, {"processes", processes}});
}

Value Watch::backlogs(const MountedStack& stack, const Settings& settings, Instant now) {
  Value list = Value::list();
  std::map<std::string, Waiting> earlier = std::exchange(waiting_, {});
  if (settings.queue_sizes.empty()) return list;
  for (const auto& [name, channel] : all_channels(stack)) {
    const auto size = settings.queue_sizes.find(name);
    if (size == settings.queue_sizes.end()) continue;
    const Duration waited = totals_of(stack.view(), channel).waited;
    Waiting& look = waiting_[name] = earlier.try_emplace(name, Waiting{now, waited}).first->second;
    if (now - look.since >= backlog_window) {
      look = {now, waited, std::chrono::duration<double>{waited - look.waited} / (now - look.since)};
    }
    if (look.mean <= static_cast<double>(size->second)) continue;
    list.items.push_back(Value::map({{"channel", name}, {"waiting", look.mean}, {"queue_size", size->second}}));
  }
  return list;
}

Instant Watch::reclaim(MountedStack& stack, const Settings& settings, Instant now) {
  const auto is_taken = [](const MadeChannel& made) { return made.key > MadeChannel::vacated; };
  const auto taken = static_cast<size_t>(std::ranges::count_if(stack.view().made_channels(), is_taken));
  if (taken <= max_made_channels / 2) {
    made_.clear();
    return Instant::max();
  }
  // A controller's next order would make again what was freed since it last collected, so only that call frees any.
  const auto next_look = [&] { return settings.overlay ? Instant::max() : next_reclaim_; };
  if (now < next_reclaim_) return next_look();

  const Duration timeout = taken > max_made_channels * 7 / 8 ? least_idle_time : idle_time;
  std::map<ChannelId, Use> earlier = std::exchange(made_, {});
  std::vector<ChannelId> idle;
  for (const auto& [name, channel] : made_channels_of(stack.view(), stack.plan().channels)) {
    // A controller names every channel that it has seen, and would keep them all.
    if (!settings.overlay && stack.plan().made_with_options.contains(name)) continue;
    const ChannelTotals totals = totals_of(stack.view(), channel);
    const uint64_t amount = totals.read_ops + totals.write_ops + totals.sync_ops + totals.meta_ops + totals.read_bytes +
                            totals.write_bytes + static_cast<uint64_t>(totals.waited.count());
    Use use = earlier.try_emplace(channel, Use{now, amount}).first->second;
    if (use.amount != amount) use = {now, amount};
    if (now - use.since >= timeout) {
      idle.push_back(channel);
    } else {
      made_.emplace(channel, use);
    }
  }
  stack.free_made_channels(idle);
  next_reclaim_ = now + reclaim_interval;
  return next_look();
}

Value unmatched_callers(const MountedStack& stack, Instant since) {
  Value list = Value::list();
  for (size_t index = 0; index < stack.plan().modules.size(); ++index) {
    if (!stack.plan().modules[index].type->reports_unmatched) continue;
    const ModuleMemory memory = stack.view().memory(index);
    for (const auto& entry : reinterpret_cast<const UnmatchedCallers*>(memory.state + memory.shared_offset)->entries) {
      if (entry.first_seen_ns <= since.time_since_epoch().count()) continue;
      list.items.push_back(Value::map({{"user", account_name(Per::user, entry.user)},
                                       {"job", text_in(entry.job)},
                                       {"program", text_in(entry.program)},
                                       {"pid", entry.pid},
                                       {"first_seen_ns", entry.first_seen_ns.load()},
                                       {"last_seen_ns", entry.last_seen_ns.load()}}));
    }
  }
  return list;
}

}  // namespace weir
