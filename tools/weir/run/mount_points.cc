#include "tools/weir/run/mount_points.hpp"

#include <sys/file.h>

#include "guest/shared/layout.hpp"
#include "tools/weir/run/detached_process.hpp"
#include "tools/weir/run/made_directories.hpp"
#include "tools/weir/run/mount_namespace.hpp"

#ifdef WEIR_WITH_FUSE
#include "labmods/fuse/fuse.hpp"
#endif

namespace weir::cli {

NamedLocks lock_mount_points(const std::set<std::string>& paths, Duration timeout) { return {"mount", paths, timeout}; }

#ifdef WEIR_WITH_FUSE
namespace {

/// libfuse's `auto_unmount` would need fusermount3 even for root, leave the directories, and uncover them too early.
void clean_up_after(const Descriptor& runtime, const std::filesystem::path& runtime_directory,
                    const std::set<std::string>& paths, MadeDirectories& directories) {
  std::ignore = ::chdir("/");
  char letter = 0;
  std::ignore = TEMP_FAILURE_RETRY(::read(runtime.get(), &letter, 1));
  // Only a runtime that was killed leaves this file. Its dead mounts keep the programs that still run out of the
  // directories beneath, so they stay until those programs have ended.
  const Descriptor names{::open((runtime_directory / namespace_file).c_str(), O_RDONLY | O_CLOEXEC)};
  if (names) std::ignore = TEMP_FAILURE_RETRY(::flock(names.get(), LOCK_EX));
  const NamedLocks locks = lock_mount_points(paths, brief_lock_timeout);
  for (const std::string& path : paths) detach_mount_of_killed_run(path);
  directories.remove();
  std::error_code ignored;
  std::filesystem::remove_all(runtime_directory, ignored);
}

/// In a child, since a seccomp filter may kill whoever tries to mount.
bool allows_ordinary_mount(const std::string& path) {
  return succeeds_in_child([&] { return may_mount_directly() || try_fusermount(path); });
}

}  // namespace

VfsDoor::Opener fuse_door_opener() { return open_fuse_door; }

MountPoints prepare_mount_points(const std::set<std::string>& paths, const std::filesystem::path& runtime_directory,
                                 Descriptor& kept) {
  if (paths.empty() || !Descriptor{::open("/dev/fuse", O_RDWR | O_CLOEXEC)}) return {};
  MountPoints points{.locks = lock_mount_points(paths)};
  MadeDirectories directories;
  std::ranges::copy_if(paths, std::inserter(points.paths, points.paths.end()),
                       [&](const std::string& path) { return directories.make(path); });

  // The cleaner stays in this mount namespace, since a directory cannot be removed where it is a mount point.
  Pipe liveness = Pipe::create();
  std::vector<Descriptor*> descriptors = directories.descriptors();
  descriptors.insert(descriptors.end(), {&liveness.reading, &kept});
  const auto clean = [&] { clean_up_after(liveness.reading, runtime_directory, points.paths, directories); };
  if (points.paths.empty() || !liveness.reading || !start_detached("weir-cleaner", descriptors, clean)) {
    directories.remove();
    return {};
  }
  points.liveness = std::move(liveness.writing);

  std::set<std::string> ordinary;
  for (const std::string& path : points.paths) {
    detach_mount_of_killed_run(path);
    // Other processes may be using the files that a mount would hide.
    std::error_code unknown;
    if (!has_fuse_door(path) && std::filesystem::is_empty(path, unknown) && allows_ordinary_mount(path))
      ordinary.insert(path);
  }
  if (ordinary != points.paths && !enter_new_mount_namespace()) points.paths = std::move(ordinary);
  return points;
}
#else
VfsDoor::Opener fuse_door_opener() { return nullptr; }

MountPoints prepare_mount_points(const std::set<std::string>& /*paths*/,
                                 const std::filesystem::path& /*runtime_directory*/, Descriptor& /*kept*/) {
  return {};
}
#endif

}  // namespace weir::cli
