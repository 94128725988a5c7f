// The supervisor cannot serve a store. So it keeps programs out of the directory beneath one that has no mount.
#include "call.hpp"

#include <mntent.h>
#include <sys/sysmacros.h>

#include <climits>
#include <filesystem>
#include <mutex>

#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

/// For the daemon of an earlier release, which does not publish its mount's device.
bool is_in_mount_table(const std::string& directory) {
  static std::mutex mutex;
  static std::map<std::string, Instant> seen_at;
  const std::lock_guard lock{mutex};
  const Instant now = machine_clock().now();
  if (const auto seen = seen_at.find(directory); seen != seen_at.end() && now - seen->second < 100ms) return true;
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  mntent entry{};
  for (std::array<char, size_t{4} * PATH_MAX> room;
       table && ::getmntent_r(table.get(), &entry, room.data(), room.size());) {
    if (directory != entry.mnt_dir || std::string_view{entry.mnt_type} != "fuse.weir" ||
        std::string_view{entry.mnt_fsname} != "weir")
      continue;
    seen_at[directory] = now;
    return true;
  }
  return false;
}

bool is_mounted_through_fuse(const std::string& directory, uint32_t device, bool is_private) {
  if (device == 0) return !is_private && is_in_mount_table(directory);
  // Asks for no attribute, since that would be a request to the store, which may have to wait.
  struct statx status {};
  return ::statx(AT_FDCWD, directory.c_str(), AT_STATX_DONT_SYNC, 0, &status) == 0 &&
         makedev(status.stx_dev_major, status.stx_dev_minor) == device;
}

}  // namespace

bool is_beneath_store(Task& task, std::string_view path) {
  guest::Stacks& stacks = task.attachment().stacks;
  std::string store;
  uint32_t device = 0;
  bool is_private = false;
  stacks.for_each([&](const guest::MappedStack& stack) {
    const std::string_view top = stack.path();
    if (!stack.shape->holds_files || stack.is_unmounted() || top.size() < store.size() || !is_within(path, top)) return;
    store = top;
    device = stack.header().vfs_device;
    is_private = stack.link->is_private;
  });
  if (store.empty() || is_mounted_through_fuse(store, device, is_private)) return false;
  static std::atomic<bool> has_said = false;
  if (!has_said.exchange(true)) {
    guest::MessageText message;
    (message << "calls under ").append_escaped(store)
        << " fail: a program under the seccomp supervisor reaches a store only through "
        << (is_private ? "a FUSE mount, and this run has none" : "`vfs: true`");
    task.say(message.view());
  }
  return true;
}

bool links_beneath_store(Task& task, std::string path) {
  bool has_store = false;
  task.attachment().stacks.for_each([&](const guest::MappedStack& stack) {
    // A look at a name in a store would be a request to it.
    if (stack.shape->holds_files && is_within(path, stack.path())) path.clear();
    has_store = has_store || stack.shape->holds_files;
  });
  for (int links = 0; has_store && links < guest::most_links; ++links) {
    const std::string target = link_target(AT_FDCWD, path);
    if (target.empty()) break;
    path = task.resolve(AT_FDCWD, std::filesystem::path{path}.parent_path().append(target).native());
    if (is_beneath_store(task, path)) return true;
  }
  return false;
}

}  // namespace weir::supervisor
