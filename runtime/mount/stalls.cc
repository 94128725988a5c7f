#include "runtime/mount/stalls.hpp"

#include <fmt/core.h>

#include "base/files.hpp"
#include "base/processes.hpp"
#include "runtime/mount/statistics.hpp"

namespace weir {
namespace {

constexpr Duration look_interval = 500ms;
/// Bounds the time of one look.
constexpr size_t most_threads = 512;

/// How often the thread has gone to sleep, if it waits for I/O now.
std::optional<uint64_t> sleeps_of_waiting(const std::string& thread) {
  constexpr std::string_view sleeps = "\nvoluntary_ctxt_switches:\t";
  const std::string status = read_whole(thread + "/status").value_or("");
  if (status.find(sleeps) == std::string::npos) return {};
  // FUSE's wait can be interrupted, so only its name shows it.
  const bool waits = status.find("\nState:\tD") != std::string::npos ||
                     read_whole(thread + "/wchan").value_or("").starts_with("request_wait_answer");
  return waits ? std::optional{number_after(status, sleeps)} : std::nullopt;
}

}  // namespace

std::set<Stalls::Wait> Stalls::waits_in(ChannelCounters& counters, size_t& budget) {
  std::set<Wait> waits;
  for (std::atomic<uint32_t>& place : counters.recent_pids) {
    uint32_t pid = place;
    if (pid == 0 || budget == 0) continue;
    const std::string tasks = fmt::format("/proc/{}/task/", pid);
    const std::vector<std::string> threads = names_in(tasks);
    if (threads.empty()) place.compare_exchange_strong(pid, 0);
    for (const std::string& thread : std::span{threads}.first(std::min(threads.size(), budget))) {
      --budget;
      if (const auto sleeps = sleeps_of_waiting(tasks + thread)) waits.emplace(thread, *sleeps);
    }
  }
  return waits;
}

void Stalls::look(const MountedStack& stack, Instant now) {
  if (now < next_look_) return;
  next_look_ = now + look_interval;
  std::map<ChannelId, Channel> earlier = std::exchange(channels_, {});
  std::vector<ChannelId> silent;
  for (const auto& [name, id] : all_channels(stack)) {
    const auto is_free = [](const std::atomic<uint32_t>& pid) { return pid == 0; };
    if (std::ranges::all_of(stack.view().counters(id).recent_pids, is_free)) continue;
    const uint64_t progress = totals_of(stack.view(), id).progress();
    const auto before = earlier.find(id);
    const bool is_silent = before != earlier.end() && before->second.progress == progress;
    channels_[id] = is_silent ? std::move(before->second) : Channel{.progress = progress, .since = now};
    if (is_silent) silent.push_back(id);
  }
  // Those that have been idle for long are the least likely to be stalled.
  std::ranges::sort(silent, std::greater{}, [&](ChannelId id) {
    return std::pair{!channels_[id].waits.empty(), channels_[id].since};
  });
  for (size_t budget = most_threads; const ChannelId id : silent) {
    Channel& channel = channels_[id];
    const std::set<Wait> before = std::exchange(channel.waits, waits_in(stack.view().counters(id), budget));
    channel.is_stalled = std::ranges::any_of(before, [&](const Wait& wait) { return channel.waits.contains(wait); });
    if (!channel.is_stalled && !channel.waits.empty()) channel.since = now;
  }
}

Duration Stalls::of(ChannelId channel, Instant now) const {
  const auto found = channels_.find(channel);
  return found != channels_.end() && found->second.is_stalled ? now - found->second.since : Duration{};
}

}  // namespace weir
