// From the path that a program gives to the absolute one, without symbolic links, that stacks and rules go by.
#pragma once

#include "guest/attach/fixed_text.hpp"

namespace weir::intercept {

enum class Follow : uint8_t {
  /// Only the directories of the path. One that was no link is trusted for up to a second to be still none.
  directories,
  /// The last component too.
  all,
  /// The same, trusting nothing.
  all_afresh,
};

/// Leaves `resolved` empty if the path cannot be read, or leads nowhere that can be governed.
/// Returns whether it met a link.
bool resolve_path(int directory, const char* path, Follow follow, guest::PathText& resolved);

/// Whether the path leads into a stack that holds its own files.
bool is_in_store(int directory, const char* path);

/// Changes every 17 ms, and at `distrust_known_directories`.
uint64_t current_slice();

/// After this process has changed what some name refers to.
void distrust_known_directories();

}  // namespace weir::intercept
