// --write-back and --drop-cache for supervised programs, on descriptors of the supervisor's own.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

/// `offset` is negative for the file's position. `writes_back` says that a stack has asked for write-back.
void manage_cache_before_transfer(Task& task, int descriptor, Op op, int64_t offset, uint64_t size, bool writes_back);

/// The supervisor sees no close, so it is done with a file that has not been used since `time`.
void finish_files_idle_since(Instant time);

}  // namespace weir::supervisor
