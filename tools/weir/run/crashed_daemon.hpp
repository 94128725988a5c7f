// The stacks that a daemon leaves mounted when it is killed. A new run cannot join them.
#pragma once

namespace weir::cli {

/// For a run that has found no daemon. Silent about stacks that reach it through an enclosing run.
void warn_of_crashed_daemon();

}  // namespace weir::cli
