// Open copies that several processes share. A process with threads cannot move its descriptors at a fork, so they are
// marked instead. The first process to move one records the source, and the others take that same open file at their
// next call.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

/// With its position locked. Does nothing unless the descriptor is open on a copy.
void mark_as_shared(const Task& task, int descriptor);
bool is_shared(const Task& task, int descriptor);

/// Before `source` replaces the descriptor, and once it has its position.
void record_shared_move(const Task& task, int descriptor, int source);
/// Empty unless the descriptor's open file has been moved through another descriptor.
ScopedDescriptor find_shared_move(const Task& task, int descriptor);
/// Closes the sources of the copies that no process has open any more. Until then they keep their locks.
void release_finished_moves();

}  // namespace weir::supervisor
