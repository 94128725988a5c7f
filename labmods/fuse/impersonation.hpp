// Makes calls with a caller's credentials, so that the backing file system treats them as the caller's own calls: for
// access lists of any kind, quotas, root squashing, and the owner and group of new files.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace weir::fuse_door {

struct Credentials {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> other_groups;
  /// The effective capabilities, if they are valid in the daemon's user namespace.
  uint64_t capabilities = 0;
};

/// Changes the credentials of this thread only, until `end`. Does nothing in a daemon that cannot change its user.
class Impersonation {
 public:
  explicit Impersonation(const Credentials& caller);
  Impersonation(const Impersonation&) = delete;
  ~Impersonation() { end(); }

  /// 0, or the errno with which the change failed. After a failure, make no call on the caller's behalf.
  [[nodiscard]] int error() const { return error_; }
  /// Whether calls are made as the caller's user. If not, only the kernel's checks at the mount restrict the caller.
  [[nodiscard]] bool is_caller() const { return is_caller_; }
  /// Restores the daemon's credentials, and preserves errno.
  void end();
  /// Call before creating a file. On failure, returns false and sets errno.
  bool set_umask(mode_t mask);

 private:
  bool has_changed_ = false;
  bool is_caller_ = false;
  int error_ = 0;
  int own_umask_ = -1;
};

}  // namespace weir::fuse_door
