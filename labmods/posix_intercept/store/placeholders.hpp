// The kernel's descriptors that stand for a store's open files. Each is one of the runtime's liveness directory.
// Reading, writing or mapping a directory fails, so no such call gets past the door unnoticed.
#pragma once

#include "calls.hpp"

namespace weir::intercept::store {

// Each takes the O_CLOEXEC and the O_APPEND of `flags`, so that whoever holds it can tell an append without asking.

/// For an own file.
guest::ScopedDescriptor open_bare_placeholder(Store& store, int flags);
/// For a handle. It holds a new liveness lock, which ends at its last close.
guest::ScopedDescriptor open_locked_placeholder(const Store& store, int flags, uint64_t& liveness_lock);
/// Writes the handle into the placeholder's offset, with which it passes through dup, fork, exec or a socket.
bool mark_placeholder(int placeholder, const Store& store, uint64_t handle);

/// Before the program lists its descriptors.
void close_prototypes();
bool is_prototype(int descriptor);

}  // namespace weir::intercept::store
