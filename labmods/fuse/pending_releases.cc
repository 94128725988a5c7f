#include "pending_releases.hpp"

namespace weir::fuse_door {
namespace {

/// No release follows the flush of a descriptor that has a duplicate, so a true refusal may take this long.
constexpr Duration longest_delay = 100ms;

}  // namespace

void PendingReleases::note_lock(uint64_t node, uint64_t handle) {
  const std::lock_guard lock{mutex_};
  holders_[{node, handle}] = {};
}

void PendingReleases::note_flush(uint64_t node, uint64_t handle) {
  const std::lock_guard lock{mutex_};
  if (const auto found = holders_.find({node, handle}); found != holders_.end())
    found->second = std::chrono::steady_clock::now() + longest_delay;
}

void PendingReleases::note_release(uint64_t node, uint64_t handle) {
  const std::lock_guard lock{mutex_};
  if (holders_.erase({node, handle}) == 0) return;
  ++count_;
  released_.notify_all();
}

uint64_t PendingReleases::count() {
  const std::lock_guard lock{mutex_};
  return count_;
}

uint64_t PendingReleases::await(uint64_t node) {
  std::unique_lock lock{mutex_};
  const auto latest = [&] {
    Instant time{};
    for (auto each = holders_.lower_bound({node, 0}); each != holders_.end() && each->first.first == node; ++each)
      time = std::max(time, each->second);
    return time;
  };
  released_.wait_until(lock, latest(), [&] { return latest() <= std::chrono::steady_clock::now(); });
  return count_;
}

}  // namespace weir::fuse_door
