#pragma once

#include <cstdint>

#include "base/function_ref.hpp"

namespace weir::intercept {

/// Makes `lock` once the descriptor is on its source, and the caches know. `flags` are those of the request.
int lock_on_source(int descriptor, uint32_t flags, FunctionRef<int()> lock);

}  // namespace weir::intercept
