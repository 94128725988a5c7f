// For the few behaviours of the kernel that no call can ask about. Freestanding.
#pragma once

#include <sys/utsname.h>

#include <utility>

#include "guest/attach/kernel.hpp"

namespace weir::guest {

inline bool is_linux_at_least(uint64_t major, uint64_t minor) {
  utsname system{};
  system_call(SYS_uname, &system);
  std::string_view release = system.release;
  const uint64_t first = number_in(take_until(release, "."));
  return std::pair{first, number_in(release)} >= std::pair{major, minor};
}

}  // namespace weir::guest
