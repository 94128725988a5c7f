// Mounts and unmounts a FUSE session. Replacing a mount never exposes the directory beneath it.
#pragma once

#include <fuse_lowlevel.h>

#include <weir/door.hpp>

namespace weir::fuse_door {

/// What the mount table shows as the source of a daemon's mount, and of a run's.
inline constexpr const char* daemon_source = "weir";
inline constexpr const char* run_source = "weir-run";

/// Null if it fails.
fuse_session* new_session(const char* source, const std::vector<std::string>& flags,
                          const fuse_lowlevel_ops& operations, void* door);

class MountPoint {
 public:
  explicit MountPoint(std::string its_path) : path{std::move(its_path)} {}
  MountPoint(const MountPoint&) = delete;
  /// Removes the directory, if it was created for this mount.
  ~MountPoint();

  /// Replaces a killed daemon's mount, or `replaced`, which `remove_replaced` unmounts. `flags` are mount options for
  /// the kernel's FUSE driver. Returns a warning, or an empty string.
  Result<std::string> mount(fuse_session& session, const std::vector<std::string>& flags, MountPoint* replaced,
                            const std::function<void()>& remove_replaced);
  /// For a run, which has made the directory. Covers whatever is mounted there, without a call to it.
  Result<std::string> mount_on_top(fuse_session& session, const std::vector<std::string>& flags);
  void unmount(fuse_session& session) const;

  const std::string path;

 private:
  bool mount_directly(fuse_session& session, const std::vector<std::string>& flags, const char* source, unsigned how);

  bool has_made_directory_ = false;
  bool is_mounted_by_libfuse_ = true;
};

}  // namespace weir::fuse_door
