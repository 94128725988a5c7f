#include "runtime/mount/watch.hpp"

#include <fstream>
#include <set>
#include <weir/unmatched.hpp>

#include "base/files.hpp"
#include "base/mounts.hpp"
#include "runtime/mount/made_channels.hpp"
#include "runtime/mount/statistics.hpp"

namespace weir {
namespace {

constexpr Duration watch_time = 10s;
/// Waiting requests add to their channel's waiting time at least this often.
constexpr Duration backlog_window = 1s;
constexpr Duration reclaim_interval = 1s;
constexpr Duration idle_time = 1min;
/// Used instead when the table is nearly full.
constexpr Duration least_idle_time = 3s;

template <class Entry>
void clear_entry(Entry& entry) {
  std::memset(static_cast<void*>(&entry), 0, sizeof entry);
}

std::optional<double> device_bytes_of(const std::string& pid) {
  std::ifstream counters{"/proc/" + pid + "/io"};
  std::optional<double> total;
  double bytes = 0;
  for (std::string name; counters >> name >> bytes;) {
    if (name == "read_bytes:" || name == "write_bytes:") total = total.value_or(0) + bytes;
  }
  return total;
}

/// Whether /proc/PID/io is right for this type of file system: it reads through the block layer, counts its reads
/// itself, or holds no data on any device.
bool is_counted(const Mount& mount) {
  static const std::set<std::string, std::less<>> counted{
      "ext2",  "ext3",    "ext4", "xfs",      "btrfs", "bcachefs", "f2fs", "vfat", "exfat",
      "ntfs3", "iso9660", "udf",  "squashfs", "erofs", "overlay",  "nfs",  "nfs4"};
  return mount.place() == Mount::Place::memory || counted.contains(mount.type);
}

/// The ids of the mounts that the process sees, and whose reads /proc/PID/io does not count.
std::set<std::string> uncounted_mounts(const std::string& pid) {
  std::set<std::string> ids;
  for (const auto& [id, mount] : parse_mounts(read_whole("/proc/" + pid + "/mountinfo").value_or(""))) {
    if (!is_counted(mount)) ids.insert(std::to_string(id));
  }
  return ids;
}

/// Reads fdinfo, which never waits for a file's server. The answer is true if there are too many files to look at.
bool has_uncounted_file(const std::string& pid) {
  constexpr size_t most_files = 1024;
  const std::set<std::string> uncounted = uncounted_mounts(pid);
  if (uncounted.empty()) return false;
  std::error_code error;
  size_t count = 0;
  for (std::filesystem::directory_iterator file{"/proc/" + pid + "/fdinfo", error}, end; !error && file != end;
       file.increment(error)) {
    std::ifstream information{file->path()};
    std::string name;
    std::string value;
    while (information >> name >> value && name != "mnt_id:") continue;
    if (++count > most_files || (name == "mnt_id:" && uncounted.contains(value))) return true;
  }
  return false;
}

}  // namespace

std::map<std::string, double> DeviceUse::fractions(const Value& processes) {
  const std::map<std::string, Bytes> earlier = std::exchange(by_pid_, {});
  std::map<std::string, Bytes> by_channel;
  for (const Value& process : processes.items) {
    const std::string& pid = process.find("pid")->text;
    const double moved = std::stod(process.find("bytes")->text);
    Bytes& now = by_pid_[pid] = {moved, device_bytes_of(pid).value_or(moved)};
    const auto known = earlier.find(pid);
    const Bytes before =
        known != earlier.end() && known->second.moved <= moved ? known->second : Bytes{0, now.at_device - moved};
    Bytes& channel = by_channel[process.find("channel")->text];
    const double newly_moved = now.moved - before.moved;
    const double newly_at_device = std::max(0.0, now.at_device - before.at_device);
    now.uses_uncounted_files =
        before.uses_uncounted_files || (newly_at_device < newly_moved && has_uncounted_file(pid));
    channel.moved += newly_moved;
    channel.at_device += now.uses_uncounted_files ? std::max(newly_moved, newly_at_device) : newly_at_device;
  }
  std::map<std::string, double> parts;
  for (const auto& [name, bytes] : by_channel) {
    if (bytes.moved > 0) parts[name] = std::min(1.0, bytes.at_device / bytes.moved);
  }
  return parts;
}

void Watch::set_continuous(const MountedStack& stack, bool is_continuous) {
  is_continuous_ = is_continuous;
  publish_times(stack);
}

void Watch::publish_times(const MountedStack& stack) const {
  Activity& activity = stack.view().header().activity;
  const int64_t until_ns = watched_until_.time_since_epoch().count();
  activity.processes_until_ns = std::max<int64_t>(until_ns, 1);
  activity.watched_until_ns = is_continuous_ ? INT64_MAX : until_ns;
}

Value Watch::histograms(const MountedStack& stack, Instant now) {
  latencies_.collect(stack, now);
  return latencies_.histograms(stack);
}

Value Watch::activity(const MountedStack& stack, Instant now) {
  Activity& activity = stack.view().header().activity;
  const int64_t now_ns = now.time_since_epoch().count();
  if (watched_until_ < now) {
    latencies_.collect(stack, now);
    latencies_.forget_recent();
    std::ranges::for_each(activity.processes, clear_entry<Activity::Process>);
  }
  latencies_.collect(stack, now);
  watched_until_ = now + watch_time;
  publish_times(stack);
  // Each thread reports what it spent of its lease when it next asks for a lease.
  stack.view().recall_leases();

  std::map<ChannelId, std::string> names;
  for (auto& [name, channel] : all_channels(stack)) names[channel] = std::move(name);
  Value processes = Value::list();
  for (Activity::Process& entry : activity.processes) {
    const uint32_t key = entry.key;
    if (key == 0) continue;
    processes.items.push_back(Value::map({{"pid", key - 1},
                                          {"program", text_in(entry.program)},
                                          {"channel", names[ChannelId{entry.channel}]},
                                          {"bytes", entry.bytes.load()},
                                          {"calls", entry.calls.load()}}));
    if (entry.seen_at_ns < now_ns - least_idle_time.count()) clear_entry(entry);
  }
  return Value::map({{"latencies", latencies_.recent()}, {"processes", processes}});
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

Instant Watch::reclaim(MountedStack& stack, bool keeps_configured, Instant now) {
  const auto is_taken = [](const MadeChannel& made) { return made.key > MadeChannel::vacated; };
  const auto taken = static_cast<size_t>(std::ranges::count_if(stack.view().made_channels(), is_taken));
  if (taken <= max_made_channels / 2) {
    made_.clear();
    return Instant::max();
  }
  if (now < next_reclaim_) return next_reclaim_;

  const Duration timeout = taken > max_made_channels * 7 / 8 ? least_idle_time : idle_time;
  std::map<ChannelId, Use> earlier = std::exchange(made_, {});
  std::vector<ChannelId> idle;
  for (const auto& [name, channel] : made_channels_of(stack.view(), stack.plan().channels)) {
    if (keeps_configured && stack.plan().made_with_options.contains(name)) continue;
    const uint64_t amount = totals_of(stack.view(), channel).progress();
    Use use = earlier.try_emplace(channel, Use{now, amount}).first->second;
    if (use.amount != amount) use = {now, amount};
    if (now - use.since >= timeout) {
      idle.push_back(channel);
    } else {
      made_.emplace(channel, use);
    }
  }
  if (!idle.empty()) sample_channels(now);
  stack.free_made_channels(idle);
  if (!idle.empty()) sample_channels(now);
  return next_reclaim_ = now + reclaim_interval;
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
