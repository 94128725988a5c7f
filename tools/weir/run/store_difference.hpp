// Whether a stack file describes a store that is already running.
#pragma once

#include <string>
#include <weir/value.hpp>

namespace weir::cli {

/// Compares the mount point, the modules and their options of two documents in normal form. Returns the first
/// difference, such as `it is mounted at "kv::/a", not at "kv::/b"`, or an empty string. A device's `size` may differ.
std::string store_difference(const Value& running, const Value& wanted);

}  // namespace weir::cli
