// The sources of copies that a process with threads has open, from just before that process changed them. Such a
// descriptor moves only at its own next call, and by then the name may be gone or be another file's.
#pragma once

#include "shared_copies.hpp"

namespace weir::supervisor {

void keep_source(pid_t process, int descriptor, uint64_t tag, CopyAndSource files);
bool has_kept_source(pid_t process, int descriptor, uint64_t tag);
/// A new open of it, with these status flags, for any process that has the copy open. Nothing if none is kept.
std::optional<ScopedDescriptor> open_kept_source(uint64_t tag, int flags);
/// Closes those whose descriptors have been closed or moved, unless a child may still have one. On a share, an open
/// file holds its directory.
void release_unused_sources();

}  // namespace weir::supervisor
