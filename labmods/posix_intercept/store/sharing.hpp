// Gives a placeholder another form before a call that it cannot take, and before another process gets it.
//
// Where the store is mounted, the placeholder becomes the kernel's own descriptor of the file, which every call and
// every program can use. Elsewhere an own file gets a handle and a liveness lock, with which it can pass to another
// process that has the interposer. All duplicates change together, and keep their position and flags.
#pragma once

#include "calls.hpp"

namespace weir::intercept::store {

// These keep errno.

/// Returns whether the descriptor is the kernel's afterwards.
bool move_to_kernel(int descriptor);
/// For a call that works on a handle too. Returns the descriptor's file, if it is a placeholder afterwards.
Opened shared(int descriptor);
/// Before the process's first lock on a file, since a move closes a descriptor of the file, and that would end the
/// lock.
void share_all_of(uint64_t node);

/// A new descriptor of the file through FUSE, with the file's flags and position; or a negated errno.
guest::ScopedDescriptor reopen_through_kernel(const Opened& file);

}  // namespace weir::intercept::store
