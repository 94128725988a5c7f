// Showing a call's data to the stacks in which a module reads it, such as a scanner.
#pragma once

#include "transfer.hpp"

namespace weir::intercept {

/// Shows `size` bytes of the transfer, after the first `done`: those that a write is about to move, or that a read has
/// brought. Returns 0, or the errno with which a module refuses them. What a read brought is then wiped.
int scan_data(std::string_view path, const Transfer& transfer, size_t done, size_t size);

}  // namespace weir::intercept
