// Mounted file systems, as /proc lists them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

namespace weir {

struct Mount {
  enum class Place : uint8_t { memory, local, remote };
  /// The type of a block device that is used with no file system.
  static constexpr const char* raw_device = "block device";

  dev_t device = 0;
  std::string point;
  std::string type;
  std::string source;
  bool is_read_only = false;

  /// FUSE counts as remote, unless it is on a block device.
  [[nodiscard]] Place place() const;
};

/// From the text of /proc/PID/mountinfo, by their ids.
std::map<uint64_t, Mount> parse_mounts(const std::string& text);

}  // namespace weir
