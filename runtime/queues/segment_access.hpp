// Who may open a stack's segments.
#pragma once

#include "base/segment.hpp"
#include "runtime/plan/allow.hpp"

namespace weir {

/// Lets the users and groups of `allowed` open the segment by name, which they can also do while the runtime is down.
/// Those whom that does not reach ask the control socket: the file system may have no access lists, and no segment is
/// ever writable by everyone.
void share_segment(const Segment& segment, const Allowed& allowed, bool is_writable);

}  // namespace weir
