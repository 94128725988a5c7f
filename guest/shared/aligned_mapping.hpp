// Freestanding.
#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "guest/arch/system_call.hpp"

namespace weir {

/// Maps a file, shared, at a multiple of `alignment`, as huge pages need. Null on failure.
inline std::byte* map_aligned(size_t size, int protection, int descriptor, size_t alignment) {
  const long room = system_call(SYS_mmap, nullptr, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room < 0) return nullptr;
  const size_t skipped = -static_cast<size_t>(room) % alignment;
  const long address = system_call(SYS_mmap, room + skipped, size, protection, MAP_SHARED | MAP_FIXED, descriptor, 0);
  const size_t kept = address >= 0 ? size : 0;
  system_call(SYS_munmap, room, skipped);
  system_call(SYS_munmap, room + skipped + kept, size + alignment - skipped - kept);
  return address >= 0 ? reinterpret_cast<std::byte*>(address) : nullptr;
}

}  // namespace weir
