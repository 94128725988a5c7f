// The disks beneath a file system.
#pragma once

#include <filesystem>
#include <vector>

#include "base/mounts.hpp"

namespace weir::controller {

/// The directories in sysfs of the whole disks that hold the file system, beneath any partitions, volumes and mirrors.
/// All the machine's disks for a local file system that does not say, such as ZFS or an overlay.
std::vector<std::string> disks_under(const Mount& mount, const std::filesystem::path& sysfs = "/sys");

}  // namespace weir::controller
