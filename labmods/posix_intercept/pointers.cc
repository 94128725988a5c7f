#include "pointers.hpp"

#include <linux/futex.h>

#include <cerrno>

#include "process.hpp"

namespace weir::intercept {

using cpu::smallest_page;
using detail::known_pages;

constinit std::array<std::atomic<uintptr_t>, 512> detail::known_pages{};

namespace {

/// With more than these, one call for them all is cheaper.
constexpr size_t most_single_probes = 4;

std::atomic<uintptr_t>& entry_of(uintptr_t page) { return known_pages[page / smallest_page % known_pages.size()]; }

/// By futex, which every seccomp filter allows. Neither call sleeps, changes the word or, in practice, wakes anybody.
bool probe(uintptr_t page, Access access) {
  constexpr uint32_t unlikely_value = 0x77656972;
  constexpr timespec no_time{};
  if (access == Access::read) {
    return system_call(SYS_futex, page, FUTEX_WAIT_PRIVATE, unlikely_value, &no_time) != -EFAULT;
  }
  const uint32_t own = 0;
  return system_call(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                     FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x7a5)) != -EFAULT;
}

/// It fails before Linux 5.14, and for memory that is not ordinary.
bool probe_all(uintptr_t first, uintptr_t end, Access access) {
  const int advice = access == Access::read ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
  return system_call(SYS_madvise, first, end - first, advice) == 0;
}

}  // namespace

size_t accessible_length(const void* start, size_t size, Access access) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (size == 0 || address < smallest_page || static_cast<intptr_t>(address) < 0) return 0;
  const uintptr_t end = address + std::min<size_t>(size, INTPTR_MAX - address);
  bool may_probe_all = true;
  bool has_probed_all = false;
  for (uintptr_t page = address & -smallest_page; page < end; page += smallest_page) {
    if (detail::is_known(page, access)) continue;
    // A program's own filter may forbid even that.
    if (is_confined()) break;
    // A page may be unknown only because another evicted it from the table, so a later page is checked too.
    const uintptr_t later = page + most_single_probes * smallest_page;
    if (later < end && !detail::is_known(later, access) && std::exchange(may_probe_all, false)) {
      has_probed_all = probe_all(page, end, access);
    }
    if (!has_probed_all && !probe(page, access)) return std::max(page, address) - address;
    entry_of(page).store(page | uintptr_t(access), std::memory_order_relaxed);
  }
  return end - address;
}

bool is_readable_text(const char* text, size_t longest) {
  for (size_t length = 0; length < longest;) {
    const char* rest = text + length;
    const size_t room = std::min(longest - length, smallest_page - reinterpret_cast<uintptr_t>(rest) % smallest_page);
    if (!is_readable(rest, 1)) return false;
    if (std::memchr(rest, '\0', room) != nullptr) return true;
    length += room;
  }
  return false;
}

void forget_pages(const void* start, size_t size) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(start) & -smallest_page;
  const size_t count = std::min(size / smallest_page + 1, known_pages.size());
  for (size_t index = 0; index < count; ++index) {
    std::atomic<uintptr_t>& entry = entry_of(first + index * smallest_page);
    const uintptr_t known = entry.load(std::memory_order_relaxed);
    if (known != 0 && (known & -smallest_page) - first < size) entry.store(0, std::memory_order_relaxed);
  }
}

}  // namespace weir::intercept
