// What lets a door stand by a descriptor that is open on a copy, once the source has lost its name. Freestanding.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string_view>

namespace weir {

/// Beside `copies_folder`: the latest renames that were tried through Weir. Each is two paths that end in a NUL.
inline constexpr std::string_view renames_file = "/renames";
inline constexpr size_t largest_renames_file = size_t{1} << 20U;

/// An extended attribute of a copy, where its file system has them. It is small enough to lie in an inode of ext4.
struct SourceStatus {
  static constexpr const char* name = "user.weir";

  uint64_t device;
  uint64_t inode;
  uint64_t size;
  timespec modified;
  uint32_t mode;
  uint32_t user;
  uint32_t group;
  uint32_t block_size;
};

}  // namespace weir
