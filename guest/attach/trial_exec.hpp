// Finds out whether a program that may be executed but not read is static. Only the kernel can read it, so a traced
// child execs it, and is killed before the program's first instruction.
#pragma once

#include "guest/attach/program.hpp"

namespace weir::guest {

/// Completes the inspection of such a program. A filter would not help: its supervisor may not look into it either.
void inspect_by_trial(const Program& program, Inspection& inspection);

}  // namespace weir::guest
