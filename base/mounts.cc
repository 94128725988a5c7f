#include "base/mounts.hpp"

#include <sys/sysmacros.h>

#include <set>
#include <sstream>

namespace weir {
namespace {

/// The kernel writes a space, a tab, a new line and a backslash in octal.
std::string unescaped(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos && at + 3 < text.size(); ++at)
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
  return text;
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

}  // namespace weir
