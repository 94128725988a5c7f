// The supervisor cannot serve a store. So it keeps programs out of the directory beneath one of a daemon's.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

/// Whether `path` is in such a store, and the kernel has no FUSE mount of it. The first time, the program is told why.
bool is_beneath_store(Task& task, std::string_view path);
/// Likewise, for where `path` leads if it is a symbolic link.
bool links_beneath_store(Task& task, std::string path);

}  // namespace weir::supervisor
