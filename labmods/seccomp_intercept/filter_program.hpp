// The seccomp program that sends every governed system call to the supervisor.
#pragma once

#include <linux/filter.h>

#include <vector>

// Before libseccomp's header, which would declare some of the same.
#include "guest/arch/newer_linux.hpp"

namespace weir::supervisor {

/// With a cache, it also sends every seek, dup and new thread. Empty if libseccomp cannot make it.
std::vector<sock_filter> whole_filter(bool has_cache);

}  // namespace weir::supervisor
