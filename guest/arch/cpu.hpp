// Instructions and constants that differ between processors. Freestanding.
#pragma once

#include <unistd.h>

#include <cstdint>

#ifdef __x86_64__
#include "guest/arch/x86_64/cpu.hpp"
#else
#include "guest/arch/aarch64/cpu.hpp"
#endif

namespace weir::cpu {

/// The rate of `ticks`, roughly.
inline constexpr uint64_t ticks_per_microsecond = 2'500;

inline uintptr_t page_size() { return static_cast<uintptr_t>(::getpagesize()); }
/// Every page size is a multiple of this, so all bytes of such an aligned block have the same protection.
inline constexpr uintptr_t smallest_page = 4096;

}  // namespace weir::cpu
