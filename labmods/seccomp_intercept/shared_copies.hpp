// Open copies that several processes share. A process with threads cannot move its descriptors at a fork, so they are
// marked instead. The first process to move one records the source, and the others take that same open file at their
// next call.
#pragma once

#include "task.hpp"

namespace weir::supervisor {

struct CopyAndSource {
  /// An open file of the supervisor's own, which keeps no mark alive.
  ScopedDescriptor copy;
  ScopedDescriptor source;
};

/// Erases the entries that are unused. Their sources are the caller's to close, once it has released its lock: a close
/// may wait for a server.
template <class Key>
std::vector<ScopedDescriptor> take_unused_sources(std::map<Key, CopyAndSource>& entries, auto is_unused) {
  std::vector<ScopedDescriptor> unused;
  for (auto& [key, files] : entries) {
    if (is_unused(key, files.copy.get())) unused.push_back(std::move(files.source));
  }
  std::erase_if(entries, [](const auto& entry) { return !entry.second.source; });
  return unused;
}

/// With its position locked. Does nothing unless the descriptor is open on a copy.
void mark_as_shared(const Task& task, int descriptor);
bool is_shared(const Task& task, int descriptor);
/// Whether any open file of this copy is marked.
bool has_any_mark(int copy);

/// Before `source` replaces the descriptor, and once it has its position. False if there are too few descriptors to
/// spare: the move must then not be made.
bool record_shared_move(const Task& task, int descriptor, int source);
/// Empty unless the descriptor's open file has been moved through another descriptor.
ScopedDescriptor find_shared_move(const Task& task, int descriptor);
/// Closes the sources of the copies that no process has open any more. Until then they keep their locks.
void release_finished_moves();
/// For a standby that takes over. A program that may have lost a move is warned.
void note_lost_moves();

}  // namespace weir::supervisor
