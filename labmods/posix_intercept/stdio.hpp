#pragma once

namespace weir::intercept {

/// glibc's streams reach the kernel through tables of their own, never through the exported read and write. This
/// replaces three slots in those tables. False, with nothing changed, if they do not hold what is expected.
bool govern_stdio();

}  // namespace weir::intercept
