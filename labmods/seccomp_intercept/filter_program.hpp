// The seccomp program that sends every governed system call to the supervisor.
#pragma once

#include <linux/filter.h>

#include <vector>

namespace weir::supervisor {

/// Empty if libseccomp cannot make it.
std::vector<sock_filter> whole_filter();

}  // namespace weir::supervisor
