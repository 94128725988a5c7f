// The numbers of file calls that are newer than the headers that Weir is built with. Freestanding.
#pragma once

#include <cstdint>

namespace weir::guest::newer_call {

/// Linux 6.6.
inline constexpr int16_t fchmodat2 = 452;
// Linux 6.13.
inline constexpr int16_t setxattrat = 463;
inline constexpr int16_t getxattrat = 464;
inline constexpr int16_t listxattrat = 465;
inline constexpr int16_t removexattrat = 466;

}  // namespace weir::guest::newer_call
