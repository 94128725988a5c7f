// Opens the store of a stack file in this process, only to read it.
#pragma once

#include <weir/stack_environment.hpp>

#include "runtime/plan/plan.hpp"

namespace weir::cli {

/// Nothing is written to the device, so this works where it is full, failing or read-only.
Result<> read_unmounted(Plan plan, const std::function<Result<>(LocalPort& stack)>& read);

}  // namespace weir::cli
