// A mount namespace for one run, for when its store cannot be mounted where every process sees it.
#pragma once

#include <sys/types.h>

#include <string>

namespace weir::cli {

/// Whether this process may mount FUSE by itself, without fusermount3.
bool may_mount_directly();

/// Such as "mnt:[4026531841]".
std::string own_mount_namespace();

/// Moves this process to a new mount namespace in which it may mount FUSE, and to a new user namespace if that takes
/// one. If it returns false, nothing has changed.
bool enter_new_mount_namespace();

/// Moves this process to the namespaces that `enter_new_mount_namespace` has given `process`, and to
/// `directory` there. If it returns false, nothing has changed.
bool enter_mount_namespace_of(pid_t process, const std::string& directory);

}  // namespace weir::cli
