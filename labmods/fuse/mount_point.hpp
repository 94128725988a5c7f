// Mounts and unmounts a FUSE session. Replacing a mount never exposes the directory beneath it.
#pragma once

#include <fuse_lowlevel.h>

#include <weir/door.hpp>

namespace weir::fuse_door {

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
  void unmount(fuse_session& session) const;

  const std::string path;

 private:
  bool mount_beneath(fuse_session& session, const std::vector<std::string>& flags);

  bool has_made_directory_ = false;
  bool is_mounted_by_libfuse_ = true;
};

}  // namespace weir::fuse_door
