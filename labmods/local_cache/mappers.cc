#include "mappers.hpp"

#include <dirent.h>

namespace weir::labmods::caching {
namespace {

/// A line is "START-END rwxs OFFSET DEVICE INODE PATH".
bool has_mapped(Kernel& kernel, uint32_t process, uint64_t inode, std::span<char> room) {
  constexpr int rights_field = 1;
  constexpr int inode_field = 4;
  Text path{"/proc/"};
  const OpenFile maps{kernel, AT_FDCWD, (path << process << "/maps").c_str(), O_RDONLY};
  struct {
    int field = 0;
    bool is_shared = false;
    uint64_t inode = 0;
  } line;
  for (long size = 0; (size = kernel.call(SYS_read, maps.get(), room.data(), room.size())) > 0;) {
    for (const char letter : room.first(static_cast<size_t>(size))) {
      if (letter == '\n' && line.is_shared && line.inode == inode) return true;
      if (letter == '\n') {
        line = {};
      } else if (letter == ' ') {
        ++line.field;
      } else if (line.field == rights_field) {
        line.is_shared = letter == 's';
      } else if (line.field == inode_field) {
        line.inode = line.inode * 10 + static_cast<uint64_t>(letter - '0');
      }
    }
  }
  return false;
}

}  // namespace

bool is_mapped_in_group(Kernel& kernel, uint32_t group, uint64_t inode) {
  constexpr size_t room = (16_KiB).count;
  const OpenFile processes{kernel, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY};
  const Buffer buffer{kernel, 2 * room};
  if (!processes || buffer.bytes.empty()) return true;
  for (long size = 0; (size = kernel.call(SYS_getdents64, processes.get(), buffer.bytes.data(), room)) > 0;) {
    for (size_t at = 0; at < static_cast<size_t>(size);) {
      const auto* entry = reinterpret_cast<const dirent64*>(&buffer.bytes[at]);
      at += entry->d_reclen;
      uint32_t process = 0;
      for (const char* digit = entry->d_name; *digit >= '0' && *digit <= '9'; ++digit)
        process = process * 10 + static_cast<uint32_t>(*digit - '0');
      if (process != 0 && kernel.call(SYS_getpgid, process) == group &&
          has_mapped(kernel, process, inode, buffer.bytes.last(room))) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace weir::labmods::caching
