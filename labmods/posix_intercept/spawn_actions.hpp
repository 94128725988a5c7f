// What posix_spawn does in the child before it starts the program.
#pragma once

#include "guest/attach/kernel.hpp"

namespace weir::intercept {

/// The directory that `actions`, a posix_spawn_file_actions_t or null, change to. Not open if there is none.
guest::ScopedDescriptor working_directory_after(const void* actions);

}  // namespace weir::intercept
