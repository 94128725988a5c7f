// A thread's lease on the copy that it last asked about. Most files are opened, measured and read within microseconds,
// and asking the stack at each of those calls would cost more than the calls.
#pragma once

#include <weir/copies.hpp>

namespace weir::intercept {

/// Room for a module to fill in; null in a signal handler that has interrupted the lease's use.
CopyLease* begin_copy_lease();
/// Unless `is_valid`, some other module or stack must see each call, so the thread keeps no lease.
void end_copy_lease(bool is_valid);

/// Whether the thread's lease is for that copy, and holds. It then fills in `source`, if that is not null.
bool has_copy_lease(uint64_t tag, struct stat* source = nullptr);

}  // namespace weir::intercept
