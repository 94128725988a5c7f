#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdint>
#include <string>

#include "guest/arch/system_call.hpp"

namespace weir {

/// The `st_dev` of `path`, or 0. It asks for no attribute, so it never waits for a FUSE server, and any user may ask.
inline uint32_t mount_device(const std::string& path) {
  struct statx status {};
  if (system_call(SYS_statx, AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) != 0) return 0;
  return static_cast<uint32_t>(makedev(status.stx_dev_major, status.stx_dev_minor));
}

}  // namespace weir
