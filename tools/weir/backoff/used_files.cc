#include "tools/weir/backoff/used_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <weir/path.hpp>

#include "base/files.hpp"
#include "base/messages.hpp"
#include "base/processes.hpp"
#include "guest/attach/kernel.hpp"
#include "tools/weir/run/process_tree.hpp"

namespace weir::cli {
namespace {

/// Bounds the time of one look. Descriptors are taken in the order of their names.
constexpr size_t most_descriptors = 128;
constexpr Duration memory_of_mounts = 5s;

std::map<uint64_t, Mount> mounts_of(pid_t process) { return parse_mounts(contents(proc(process, "mountinfo"))); }

}  // namespace

UsedFiles::UsedFiles(const RunScope& scope)
    : paths_{scope.paths}, excepted_{scope.excepted}, first_mounts_{mounts_of(::getpid())} {}

const Mount* UsedFiles::mount_of(pid_t process, uint64_t id) {
  if (!mounts_.contains(id)) {
    for (auto& [each, mount] : mounts_of(process)) mounts_[each] = std::move(mount);
  }
  const std::optional<Mount>& mount = mounts_[id];
  return mount ? &*mount : nullptr;
}

std::optional<UsedFile> UsedFiles::describe(pid_t process, const std::string& descriptor) {
  UsedFile file{.mount = {}, .route = proc(process, "fd/" + descriptor), .root = proc(process, "root"), .path = {}};
  std::error_code error;
  file.path = std::filesystem::read_symlink(file.route, error);
  if (!file.path.starts_with('/')) return {};
  const std::string information = contents(proc(process, "fdinfo/" + descriptor));
  const uint64_t id = number_after(information, "mnt_id:\t");
  const Mount* mount = mount_of(process, id);
  if (mount == nullptr) return {};
  file.mount = *mount;
  file.flags = static_cast<int>(number_after(information, "flags:\t", 8));
  file.position = number_after(information, "pos:\t");
  const auto is_same = [&](const auto& entry) { return entry.second.device == mount->device; };
  file.is_new_mount = std::ranges::none_of(first_mounts_, is_same);
  // This process sees the older mounts too, and outlives the other.
  if (first_mounts_.contains(id) && !file.is_new_mount) file.root = proc(::getpid(), "root");
  if (struct stat status{};
      mount->place() == Mount::Place::memory && ::stat(file.route.c_str(), &status) == 0 && S_ISBLK(status.st_mode)) {
    file.mount = {.device = status.st_rdev, .point = file.path, .type = Mount::raw_device, .source = file.path};
  }
  return file;
}

std::vector<UsedFile> UsedFiles::look(Instant now) {
  if (now - forgotten_at_ > memory_of_mounts) {
    mounts_.clear();
    forgotten_at_ = now;
  }
  std::vector<UsedFile> files;
  const std::vector<pid_t> tree = process_tree();
  for (const pid_t process : std::span{tree}.subspan(1)) {
    std::vector<std::string> descriptors = names_in(proc(process, "fd"));
    descriptors.resize(std::min(descriptors.size(), most_descriptors));
    // Messages are no load.
    std::erase(descriptors, "2");
    for (const std::string& descriptor : descriptors) {
      std::optional<UsedFile> file = describe(process, descriptor);
      if (!file || file->mount.place() == Mount::Place::memory) continue;
      // Nor is the bare handle that mount(8) holds while it waits for the probe to end.
      if ((file->flags & (O_PATH | O_DIRECTORY)) == O_PATH) continue;
      const auto holds = [&](const std::string& directory) { return is_within(file->path, directory); };
      if ((paths_.empty() || std::ranges::any_of(paths_, holds)) && std::ranges::none_of(excepted_, holds))
        files.push_back(std::move(*file));
    }
  }
  return files;
}

Result<UsedFile> UsedFiles::named(const std::string& path) {
  const guest::ScopedDescriptor opened = guest::open_scoped(path.c_str(), O_PATH);
  std::optional<UsedFile> file = opened ? describe(::getpid(), std::to_string(opened.get())) : std::nullopt;
  if (!file) return fail("cannot find the file system of {} in /proc", in_quotes(path));
  file->route = path;
  return std::move(*file);
}

}  // namespace weir::cli
