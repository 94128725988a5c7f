// The supervisor cannot serve a store. So it keeps programs out of the directory beneath one of a daemon's.
#include "call.hpp"

#include <mntent.h>

#include <climits>
#include <filesystem>
#include <mutex>

#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

/// Asking the mount itself would be a request to the store, which may have to wait.
bool is_mounted_through_fuse(const std::string& directory) {
  static std::mutex mutex;
  static std::map<std::string, Instant> seen_at;
  const std::lock_guard lock{mutex};
  const Instant now = machine_clock().now();
  if (const auto seen = seen_at.find(directory); seen != seen_at.end() && now - seen->second < 100ms) return true;
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  mntent entry{};
  for (std::array<char, size_t{4} * PATH_MAX> room;
       table && ::getmntent_r(table.get(), &entry, room.data(), room.size());) {
    if (directory != entry.mnt_dir || std::string_view{entry.mnt_type} != "fuse.weir") continue;
    seen_at[directory] = now;
    return true;
  }
  return false;
}

}  // namespace

bool is_beneath_store(Task& task, std::string_view path) {
  guest::Stacks& stacks = task.attachment().stacks;
  if (!stacks.has_daemon()) return false;
  std::string store;
  stacks.for_each([&](const guest::MappedStack& stack) {
    const std::string_view top = stack.path();
    if (!stack.shape->holds_files || stack.link->is_private || stack.is_unmounted()) return;
    if (path.size() > top.size() && top.size() > store.size() && is_within(path, top)) store = top;
  });
  if (store.empty() || is_mounted_through_fuse(store)) return false;
  static std::atomic<bool> has_said = false;
  if (!has_said.exchange(true)) {
    guest::MessageText message;
    (message << "calls under ").append_escaped(store)
        << " fail: a program under the seccomp supervisor reaches a store only through `vfs: true`";
    task.say(message.view());
  }
  return true;
}

bool links_beneath_store(Task& task, std::string path) {
  bool has_store = false;
  task.attachment().stacks.for_each([&](const guest::MappedStack& stack) {
    // A look at a name in a store would be a request to it.
    if (stack.shape->holds_files && is_within(path, stack.path())) path.clear();
    has_store = has_store || (stack.shape->holds_files && !stack.link->is_private);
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
