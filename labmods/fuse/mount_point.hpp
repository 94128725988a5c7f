// Putting a FUSE session at a path and taking it away, without ever showing the directory beneath in between.
#pragma once

#include <fuse_lowlevel.h>

#include <weir/door.hpp>

namespace weir::fuse_door {

class MountPoint {
 public:
  explicit MountPoint(std::string its_path) : path{std::move(its_path)} {}
  MountPoint(const MountPoint&) = delete;
  /// Removes the directory, if it was made for this.
  ~MountPoint();

  /// Takes the place of a killed daemon's mount, or of `replaced`, which `remove_replaced` unmounts. `flags` are the
  /// kernel's options for FUSE. Returns a warning, or nothing.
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
