// Making calls with a caller's rights, so that the file system behind the door checks them as it would the caller's
// own: access lists of any kind, quotas, root squashing, and the owner and group of new files.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace weir::fuse_door {

struct Credentials {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> other_groups;
  /// The effective ones, if they hold in the daemon's user namespace.
  uint64_t capabilities = 0;
};

/// Changes this thread alone, until `end`. It does nothing in a daemon that cannot change its user.
class Impersonation {
 public:
  explicit Impersonation(const Credentials& caller);
  Impersonation(const Impersonation&) = delete;
  ~Impersonation() { end(); }

  /// 0, or the errno with which the change failed. No call may be made then.
  [[nodiscard]] int error() const { return error_; }
  /// Whether calls are made as the caller's user. If not, only the kernel's checks at the door hold the caller back.
  [[nodiscard]] bool is_caller() const { return is_caller_; }
  /// Keeps errno.
  void end();
  /// For a file that is about to be made. False, with errno, if it fails.
  bool set_umask(mode_t mask);

 private:
  bool has_changed_ = false;
  bool is_caller_ = false;
  int error_ = 0;
  int own_umask_ = -1;
};

}  // namespace weir::fuse_door
