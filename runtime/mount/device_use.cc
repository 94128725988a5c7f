#include "runtime/mount/device_use.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

namespace weir {
namespace {

std::optional<double> device_bytes_of(const std::string& pid) {
  std::ifstream counters{"/proc/" + pid + "/io"};
  std::optional<double> total;
  double bytes = 0;
  for (std::string name; counters >> name >> bytes;) {
    if (name == "read_bytes:" || name == "write_bytes:") total = total.value_or(0) + bytes;
  }
  return total;
}

/// Those that read through the block layer or count their reads themselves, and those that hold no data on any device.
bool is_counted(const std::string& type) {
  static const std::set<std::string, std::less<>> counted{
      "ext2",        "ext3",    "ext4",     "xfs",        "btrfs",      "bcachefs", "f2fs",   "vfat",    "exfat",
      "ntfs3",       "iso9660", "udf",      "squashfs",   "erofs",      "overlay",  "nfs",    "nfs4",    "tmpfs",
      "ramfs",       "rootfs",  "devtmpfs", "devpts",     "proc",       "sysfs",    "cgroup", "cgroup2", "mqueue",
      "hugetlbfs",   "debugfs", "tracefs",  "securityfs", "selinuxfs",  "configfs", "bpf",    "pstore",  "efivarfs",
      "binfmt_misc", "fusectl", "autofs",   "nsfs",       "rpc_pipefs", "nfsd"};
  return counted.contains(type);
}

/// The ids of the mounts that the process sees, and whose reads /proc/PID/io does not count.
std::set<std::string> uncounted_mounts(const std::string& pid) {
  std::set<std::string> ids;
  std::ifstream mounts{"/proc/" + pid + "/mountinfo"};
  for (std::string line; std::getline(mounts, line);) {
    std::string type;
    std::istringstream{line.substr(std::min(line.size(), line.find(" - ") + 3))} >> type;
    if (!is_counted(type)) ids.insert(line.substr(0, line.find(' ')));
  }
  return ids;
}

/// By fdinfo, which never waits for the file's server. With too many files to look at, it is taken to have one.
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

}  // namespace weir
