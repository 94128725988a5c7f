#include "controller/device/yielding.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/files.hpp"

namespace weir::controller {
namespace {

namespace fs = std::filesystem;

/// The kernel counts a process's read when it is sent and the device's when it is done. A write is counted when the
/// page is dirtied, which is some 35 s before it is written at the latest.
constexpr Duration read_delay = 250ms;
constexpr Duration write_delay = 45s;
/// The file system writes a journal and metadata for the command's files.
constexpr double write_overhead = 1.05;
constexpr double tolerated_writes = 256 << 10;
/// Other traffic must be seen twice within this time, since the two counters are not read at the same instant.
constexpr Duration confirmation_time = 250ms;
constexpr Duration hold_time = 1s;
constexpr double growth_each_step = 2;
/// Faster than any device.
constexpr double full_speed = 0x1p35;
constexpr double sector_bytes = 512;

/// The `stat` file of the whole disk, since a partition shares its disk with the other partitions.
std::string disk_under(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return {};
  const dev_t device = S_ISBLK(status.st_mode) ? status.st_rdev : status.st_dev;
  std::error_code error;
  const fs::path entry = fs::canonical(fmt::format("/sys/dev/block/{}:{}", major(device), minor(device)), error);
  if (error) return {};
  return (fs::exists(entry / "partition", error) ? entry.parent_path() : entry) / "stat";
}

}  // namespace

double Yielder::Credit::spend(Instant now, double earned, double seen, Duration lifetime) {
  while (!entries.empty() && now - entries.front().first > lifetime) entries.pop_front();
  if (earned > 0) entries.emplace_back(now, earned);
  while (!entries.empty() && entries.front().second <= seen) {
    seen -= entries.front().second;
    entries.pop_front();
  }
  if (entries.empty() || seen <= 0) return seen;
  entries.front().second -= seen;
  return 0;
}

ByteRate Yielder::step(Instant now, Traffic of_devices, Traffic of_command) {
  const Traffic devices = std::exchange(devices_, of_devices);
  // The command's counters dip for an instant between a process's end and its parent's wait.
  const Traffic command = std::exchange(
      command_, {std::max(command_.read, of_command.read), std::max(command_.written, of_command.written)});
  if (devices.read < 0) return rate_;
  const double others_read =
      reads_.spend(now, command_.read - command.read, of_devices.read - devices.read, read_delay);
  const double others_written = writes_.spend(now, (command_.written - command.written) * write_overhead,
                                              of_devices.written - devices.written, write_delay);
  if (others_read >= sector_bytes || others_written > tolerated_writes) {
    if (now - std::exchange(others_seen_at_, now) <= confirmation_time) quiet_from_ = now + hold_time;
  }
  const double grown = rate_.per_second * growth_each_step;
  rate_ = now < quiet_from_ ? floor_ : (grown < full_speed ? ByteRate{grown} : ByteRate::unlimited());
  return rate_;
}

Result<Disks> Disks::under(const std::vector<std::string>& paths) {
  Disks disks;
  for (const std::string& path : paths) disks.stat_files_.push_back(disk_under(path));
  if (paths.empty() || std::ranges::count(disks.stat_files_, "") > 0) {
    disks.stat_files_.clear();
    std::error_code error;
    for (const std::string& name : names_in("/sys/block")) {
      const fs::path disk = "/sys/block/" + name;
      if (fs::exists(disk / "device", error)) disks.stat_files_.push_back(disk / "stat");
    }
  }
  std::ranges::sort(disks.stat_files_);
  disks.stat_files_.erase(std::unique(disks.stat_files_.begin(), disks.stat_files_.end()), disks.stat_files_.end());
  if (disks.stat_files_.empty())
    return fail("--yield needs the kernel's statistics of a disk, and /sys/block shows none");
  if (!std::ifstream{"/proc/self/io"} || !std::ifstream{"/proc/thread-self/children"}) {
    return fail("--yield needs /proc/PID/io and /proc/PID/task/TID/children, which this kernel lacks");
  }
  return disks;
}

Traffic Disks::traffic() const {
  Traffic total;
  for (const std::string& name : stat_files_) {
    std::ifstream file{name};
    std::array<double, 7> fields{};
    for (double& field : fields) file >> field;
    total.read += fields[2] * sector_bytes;
    total.written += fields[6] * sector_bytes;
  }
  return total;
}

}  // namespace weir::controller
