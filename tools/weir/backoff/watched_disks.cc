#include "tools/weir/backoff/watched_disks.hpp"

#include "controller/device/disks.hpp"
#include "guest/attach/kernel.hpp"
#include "tools/weir/run/process_tree.hpp"

namespace weir::cli {

bool WatchedDisks::note_use(const UsedFile& file, Instant now) {
  const auto [known, is_new] = disks_of_device_.try_emplace(file.mount.device);
  if (is_new) known->second = controller::disks_under(file.mount);
  const bool writes = guest::is_open_for(file.flags, false);
  if (writes && (file.flags & O_DSYNC) != 0) wrote_through_at_ = now;
  for (const std::string& name : known->second) {
    if (!disks_.contains(name)) {
      disks_.emplace(name, Disk{controller::parse_disk_traffic(contents(name + "/stat"))});
      yielder_.note_new_disk(now);
    }
    disks_.at(name).is_written |= writes;
  }
  return !known->second.empty();
}

std::optional<double> WatchedDisks::step(Instant now, double syncs, double writes) {
  // The disks are read first, so that any of the command's I/O that they show is in the command's counters too.
  std::vector<controller::Traffic> of_disks;
  for (auto& [name, disk] : disks_) {
    const controller::Traffic before =
        std::exchange(disk.traffic, controller::parse_disk_traffic(contents(name + "/stat")));
    of_disks.push_back(
        {disk.traffic.read - before.read, disk.traffic.written - before.written, disk.traffic.syncs - before.syncs});
  }
  // The command's counters dip for an instant between a process's end and its parent's wait.
  const std::array<uint64_t, 2> moved = moved_by_process_tree();
  const auto added = [&](size_t op) {
    const uint64_t before = std::exchange(moved_.at(op), std::max(moved_.at(op), moved.at(op)));
    return static_cast<double>(moved_.at(op) - before);
  };
  const controller::Traffic own{added(0), added(1), syncs + (now - wrote_through_at_ < 1s ? writes : 0)};

  if (disks_.empty()) return {};
  Instant others_seen_at{};
  for (size_t index = 0; auto& [name, disk] : disks_) {
    // Each disk of a mirror has all of the command's writes, so each is compared with the command by itself.
    disk.others.step(now, of_disks[index++], {own.read, disk.is_written ? own.written : 0, own.syncs});
    others_seen_at = std::max(others_seen_at, disk.others.seen_at());
  }
  return yielder_.step(now, others_seen_at).per_second;
}

}  // namespace weir::cli
