// Whether the interposer may follow a pointer of the program's. The kernel would answer a bad one with EFAULT, so a
// wrapper must not crash on it. A page is probed once, and then trusted until the program unmaps or protects it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "guest/arch/cpu.hpp"

namespace weir::intercept {

enum class Access : uint8_t { read = 1, write = 3 };

namespace detail {
/// The address of a page, with its Access in the low bits.
extern constinit std::array<std::atomic<uintptr_t>, 512> known_pages;

[[gnu::always_inline]] inline bool is_known(uintptr_t address, Access access) {
  const uintptr_t entry =
      known_pages[address / cpu::smallest_page % known_pages.size()].load(std::memory_order_relaxed);
  return (entry & (-cpu::smallest_page | uintptr_t(access))) == ((address & -cpu::smallest_page) | uintptr_t(access));
}
}  // namespace detail

/// How many of the `size` bytes at `start` come before the first that cannot be accessed.
size_t accessible_length(const void* start, size_t size, Access access);

[[gnu::always_inline]] inline bool is_accessible(const void* start, size_t size, Access access) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (size <= cpu::smallest_page - address % cpu::smallest_page && detail::is_known(address, access)) [[likely]] {
    return true;
  }
  return accessible_length(start, size, access) == size;
}

[[gnu::always_inline]] inline bool is_readable(const void* start, size_t size) {
  return is_accessible(start, size, Access::read);
}
[[gnu::always_inline]] inline bool is_writable(const void* start, size_t size) {
  return is_accessible(start, size, Access::write);
}

/// Whether all of `text` can be read, and it ends within `longest` bytes. The default is PATH_MAX.
bool is_readable_text(const char* text, size_t longest = 4096);

/// After the program has unmapped this memory, or changed its protection.
void forget_pages(const void* start, size_t size);

}  // namespace weir::intercept
