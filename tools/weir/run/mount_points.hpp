// Prepares the places at which a private runtime mounts its stores through FUSE, and clears them when the run is over.
#pragma once

#include <filesystem>
#include <set>
#include <weir/door.hpp>

#include "base/descriptor.hpp"
#include "tools/weir/run/named_lock.hpp"

namespace weir::cli {

/// Null if Weir was built without FUSE.
VfsDoor::Opener fuse_door_opener();

/// Held while a store is mounted or unmounted at one of `paths`.
NamedLocks lock_mount_points(const std::set<std::string>& paths, Duration timeout = Duration::max());

struct MountPoints {
  /// Those at which a mount is worth a try.
  std::set<std::string> paths{};
  /// The runtime holds this. When it has been closed, the cleaner begins.
  Descriptor liveness{};
  NamedLocks locks{};
};

/// Makes the directories, and moves this process to a mount namespace of its own if the mounts need one. It also starts
/// the cleaner: a process that removes those directories, and the mounts of a runtime that was killed. The cleaner
/// holds `kept` until it has finished.
MountPoints prepare_mount_points(const std::set<std::string>& paths, const std::filesystem::path& runtime_directory,
                                 Descriptor& kept);

}  // namespace weir::cli
