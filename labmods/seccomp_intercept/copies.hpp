// A supervised program's descriptors that are open on a cache's copy of their file.
#pragma once

#include "call.hpp"

namespace weir::supervisor {

/// Of the copy on which the thread's descriptor is open, or 0.
uint64_t copy_tag_of(Task& task, int descriptor);

/// Before the call is served: moves each of its descriptors to the source, unless its copy is current and will do for
/// such a call. Anything but `proceed` is the call's answer.
Reply leave_stale_copies(Call& call);
/// The same for one descriptor, which the call is to use for `op`.
Reply leave_stale_copy(Call& call, int descriptor, Op op);
/// Whether its copy is current or not.
Reply leave_copy(Call& call, int descriptor);
/// Before a call that could not be kept apart from a move by another thread or process.
Reply leave_copy_if_shared(Call& call, int descriptor);
/// Before sendmsg and sendmmsg, whose receiver may not be supervised.
Reply leave_sent_copies(Call& call);
/// Moves the descriptor if another process has moved the open file that they share. The position must be locked.
bool follow_shared_move(Call& call, int descriptor);

/// Before the thread changes or locks a file, or renames a directory.
void move_copies_of(Call& call, std::string_view path);

/// For a supervisor whose filter shows it every seek. With any other, a move could lose one.
void allow_copies();
bool allows_copies();
/// If there is a cache that the program cannot use, it is told so once.
bool may_take_copy(const Call& call);

/// Gives the thread a descriptor of the copy that a module has offered. `proceed` if it is to open the source.
Reply open_copy(Call& call, SupervisedAdmission& admission, const char* path, uint32_t flags);

/// Processes that share a descriptor share its position and its locks, which they would not once each had moved its
/// own. Before a first thread, only those with duplicates move: no later move could keep that thread from closing one.
/// A process that has threads only marks them; see shared_copies.hpp.
void move_copies_before_fork(Call& call);

}  // namespace weir::supervisor
