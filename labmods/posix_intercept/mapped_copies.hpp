// Shared mappings of a cache's copies. A program expects such a mapping to follow its file, so once the copy is out of
// date, the source is mapped in its place.
#pragma once

#include <string_view>

#include "move_lock.hpp"

namespace weir::intercept {

/// After a shared mapping of a descriptor that is open on a copy. False if the source must be mapped instead.
bool remember_mapped_copy(int descriptor);
/// For a call that unmaps.
Pin pin_mappings();
/// Before this process changes a file, or renames a directory.
void move_mappings_of(std::string_view path, bool with_tree);
/// Before any governed call: no door sees the use of a mapping.
void move_stale_mappings();

}  // namespace weir::intercept
