// Mounted file systems, and the disks beneath them.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <vector>

namespace weir::controller {

struct Mount {
  enum class Place : uint8_t { memory, local, remote };
  /// The type of a block device that is used with no file system.
  static constexpr const char* raw_device = "block device";

  dev_t device = 0;
  std::string point;
  std::string type;
  std::string source;
  bool is_read_only = false;

  /// FUSE counts as remote, unless it is on a block device.
  [[nodiscard]] Place place() const;
};

/// From the text of /proc/PID/mountinfo, by their ids.
std::map<uint64_t, Mount> parse_mounts(const std::string& text);

/// The directories in sysfs of the whole disks that hold the file system, beneath any partitions, volumes and mirrors.
/// All the machine's disks for a local file system that does not say, such as ZFS or an overlay.
std::vector<std::string> disks_under(const Mount& mount, const std::filesystem::path& sysfs = "/sys");

}  // namespace weir::controller
