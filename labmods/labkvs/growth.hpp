// Adds a device's new room to its store. Each way writes only in that room, and then switches the superblocks.
#pragma once

#include "contents.hpp"

namespace weir::labkvs {

/// Whether a new store on this device would have larger segments, and the new room has a few of them.
bool should_merge_segments(const Superblock& superblock, uint64_t device_size);

/// Adds segments of the store's own size, if any fit. The store is not open.
Task<int64_t> add_segments(Executor& executor, Superblock superblock);

/// Writes a checkpoint into larger segments in the new room. The values stay where they are, and the old segments
/// count as larger segments from then on. `contents` and `log` are those of the store, which has stopped. If the
/// checkpoint does not fit, this is `add_segments`.
Task<int64_t> merge_segments(Executor& executor, Superblock superblock, Contents& contents, const Log& log);

}  // namespace weir::labkvs
