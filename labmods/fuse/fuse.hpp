// The FUSE door, as `weir daemon` and `weir run` hand it to their runtimes.
#pragma once

#include <weir/door.hpp>

namespace weir {

Result<std::unique_ptr<VfsDoor>> open_fuse_door(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port);

/// Whether a door is mounted at `path`, with or without a process that serves it.
bool has_fuse_door(const std::string& path);
/// Leaves alone a mount that is served, and a daemon's.
void detach_mount_of_killed_run(const std::string& path);
/// Whether libfuse can mount at `path`, as it does for an ordinary user through fusermount3. It unmounts again.
bool try_fusermount(const std::string& path);

}  // namespace weir
