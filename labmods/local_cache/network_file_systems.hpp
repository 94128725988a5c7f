// The file systems that are worth a cache, and unfit to hold one. Freestanding.
#pragma once

#include <linux/magic.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace weir::labmods::caching {

struct FileSystemType {
  /// In the table of mounts, up to a dot.
  std::string_view name;
  /// From statfs.
  uint32_t magic;
};

inline constexpr uint32_t fuse_magic = 0x65735546;

/// FUSE counts as one. Older headers name few of the numbers.
inline constexpr auto network_file_systems = std::to_array<FileSystemType>({
    {"9p", V9FS_MAGIC},
    {"beegfs", 0x19830326},
    {"ceph", 0x00c36400},
    {"cifs", 0xff534d42},
    {"fuse", fuse_magic},
    {"gpfs", 0x47504653},
    {"lustre", 0x0bd00bd0},
    {"nfs", NFS_SUPER_MAGIC},
    {"nfs4", NFS_SUPER_MAGIC},
    {"smb3", 0xfe534d42},
    {"wekafs", 0x18031977},
});

constexpr bool is_network_file_system(uint32_t magic) {
  return std::ranges::count(network_file_systems, magic, &FileSystemType::magic) > 0;
}

constexpr bool is_network_file_system(std::string_view name) {
  return std::ranges::count(network_file_systems, name, &FileSystemType::name) > 0;
}

}  // namespace weir::labmods::caching
