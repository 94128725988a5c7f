#include "controller/device/mounts.hpp"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/files.hpp"

namespace weir::controller {
namespace {

namespace fs = std::filesystem;

/// The kernel writes a space, a tab, a new line and a backslash in octal.
std::string unescaped(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos && at + 3 < text.size(); ++at)
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
  return text;
}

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

Mount::Place Mount::place() const {
  static const std::set<std::string_view> local{"btrfs", "zfs", "bcachefs", "overlay", "ecryptfs"};
  static const std::set<std::string_view> memory{
      "tmpfs",   "ramfs",     "rootfs",   "devtmpfs", "devpts", "proc",        "sysfs",     "cgroup", "cgroup2",
      "mqueue",  "hugetlbfs", "debugfs",  "tracefs",  "bpf",    "securityfs",  "pstore",    "nsfs",   "configfs",
      "fusectl", "selinuxfs", "efivarfs", "autofs",   "nfsd",   "binfmt_misc", "rpc_pipefs"};
  // Lustre makes up device numbers.
  if (local.contains(type) || (major(device) != 0 && type != "lustre")) return Place::local;
  return memory.contains(type) ? Place::memory : Place::remote;
}

std::map<uint64_t, Mount> parse_mounts(const std::string& text) {
  std::map<uint64_t, Mount> mounts;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words{line};
    uint64_t id = 0;
    unsigned high = 0;
    unsigned low = 0;
    char colon = 0;
    std::string word;
    std::string options;
    Mount mount;
    words >> id >> word >> high >> colon >> low >> word >> mount.point >> options;
    while (words >> word && word != "-") continue;
    if (!(words >> mount.type >> mount.source)) continue;
    mount.device = makedev(high, low);
    mount.point = unescaped(mount.point);
    mount.is_read_only = options.starts_with("ro");
    mounts.emplace(id, std::move(mount));
  }
  return mounts;
}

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
