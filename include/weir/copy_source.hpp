// How a door finds the source of an open copy again, and describes one that has gone. Freestanding.
#pragma once

#include <sys/syscall.h>

#include <weir/copies.hpp>

namespace weir {

/// Which file a source is, though inode numbers are reused. A copy keeps this as the nanoseconds of its mtime.
inline long identity_of_source(Kernel& kernel, int descriptor, const struct stat& source) {
  struct {
    uint32_t size = MAX_HANDLE_SZ;
    int type = 0;
    std::array<char, MAX_HANDLE_SZ> bytes{};
  } handle;
  int mount = 0;
  const bool has_handle = kernel.call(SYS_name_to_handle_at, descriptor, "", &handle, &mount, AT_EMPTY_PATH) == 0;
  return static_cast<long>(mix(source.st_ino, {handle.bytes.data(), has_handle ? handle.size : 0}) % 1'000'000'000);
}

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
