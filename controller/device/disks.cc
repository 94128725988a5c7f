#include "controller/device/disks.hpp"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/files.hpp"

namespace weir::controller {
namespace {

namespace fs = std::filesystem;

void add_disks(const fs::path& device, std::set<std::string>& disks) {
  std::error_code error;
  fs::path entry = fs::canonical(device, error);
  if (error) return;
  // A partition shares its disk with the other partitions, and a volume with the other volumes.
  if (fs::exists(entry / "partition", error)) entry = entry.parent_path();
  const std::vector<std::string> members = names_in(entry / "slaves");
  for (const std::string& member : members) add_disks(entry / "slaves" / member, disks);
  if (members.empty()) disks.insert(entry);
}

}  // namespace

std::vector<std::string> disks_under(const Mount& mount, const fs::path& sysfs) {
  if (mount.place() != Mount::Place::local) return {};
  std::set<std::string> disks;
  add_disks(sysfs / fmt::format("dev/block/{}:{}", major(mount.device), minor(mount.device)), disks);
  std::error_code error;
  // Btrfs names only one of its devices as the source.
  const fs::path source = fs::weakly_canonical(mount.source, error).filename();
  for (const std::string& id : mount.type == "btrfs" ? names_in(sysfs / "fs/btrfs") : std::vector<std::string>{}) {
    const fs::path devices = sysfs / "fs/btrfs" / id / "devices";
    if (source.empty() || !fs::exists(devices / source, error)) continue;
    for (const std::string& member : names_in(devices)) add_disks(devices / member, disks);
  }
  for (const std::string& name : disks.empty() ? names_in(sysfs / "block") : std::vector<std::string>{}) {
    if (fs::exists(sysfs / "block" / name / "device", error)) add_disks(sysfs / "block" / name, disks);
  }
  return {disks.begin(), disks.end()};
}

}  // namespace weir::controller
