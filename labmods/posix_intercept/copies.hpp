// Descriptors that are open on a cache's copy of their file, and moving them to the source when the copy no longer
// serves.
#pragma once

#include "files.hpp"
#include "guest/door/admission.hpp"

namespace weir::intercept {

/// In place of a tag: the source has been removed or replaced, so the descriptor stays on its copy.
inline constexpr uint64_t sourceless = 2;

/// The tag of the descriptor's copy, or 0. It asks the kernel only about an unknown descriptor, under a cache.
uint64_t copy_tag_of(int descriptor);
/// Returns a number for the open, which its duplicates share.
uint32_t count_opened_copy();
/// After `remember_file`.
void remember_opened_copy(int descriptor, uint64_t tag, bool is_listing);

// These return 0 if the descriptor is on no copy afterwards, or else an errno. They keep `errno`.

/// It takes the descriptor's duplicates along.
int move_to_source(int descriptor, bool is_changed_here = false);
/// After a request about the descriptor has been admitted: moves it unless a module has vouched for its copy.
int move_unless_current(int descriptor, const CopyState& state);
/// Asks the stacks first.
int move_if_stale(int descriptor);

/// Whether the coarse clock has stood still since the entry's copy was opened.
bool is_just_opened(const File* file);

/// Before this process changes or locks a file, or renames a directory.
void move_copies_of(std::string_view path, bool with_tree);
/// For copy_file_range and a clone, which work only within one file system.
void move_before_copy_in_kernel(int from, int to);
void move_all_copies();

/// Makes a call that advances the descriptor's position by what it returns, and may block for long. If another thread
/// moves the descriptor meanwhile, the source gets the position that the copy was left with.
ssize_t carrying_position(int descriptor, const File* file, FunctionRef<ssize_t()> call);

// Processes that share a descriptor share its position and its locks, which they would not once each had moved its own.
// So only a descriptor that is one process's alone stays on a copy.

void move_copies_before_fork();
/// Standard input stays, since the next program knows to look at that one.
void move_copies_before_exec();

/// For a link in /proc that leads to a copy: gives the path of the source. False for any other link.
bool find_source_behind(const char* link, guest::PathText& source);

}  // namespace weir::intercept
