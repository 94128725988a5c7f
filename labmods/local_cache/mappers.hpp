// Who still has a file mapped, when the process that mapped it has gone. Freestanding.
#pragma once

#include "system.hpp"

namespace weir::labmods::caching {

/// Whether a process of the group has a shared mapping of a file with that inode number.
bool is_mapped_in_group(Kernel& kernel, uint32_t group, uint64_t inode);

}  // namespace weir::labmods::caching
