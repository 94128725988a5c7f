// Which traffic each policy of a file gets.
#pragma once

#include "controller/policy/policies.hpp"

namespace weir::controller {

/// Puts each match in its normal form, and warns of guarantees that anyone can claim.
Result<> check_matches(std::vector<Policy>& policies, Warnings& warnings);

std::vector<size_t> order_of_rules(const std::vector<Policy>& policies);

/// Finds the plain cases only: it does not compare globs.
void warn_of_unreachable(const std::vector<Policy>& policies, std::span<const size_t> order, Warnings& warnings);

}  // namespace weir::controller
