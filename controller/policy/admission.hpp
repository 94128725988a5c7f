// Whether what a policy file promises can be kept.
#pragma once

#include "controller/policy/policies.hpp"

namespace weir::controller {

/// Gives a parent with no minimum the sum of its children's. Fails if that sum exceeds its minimum or its limit.
Result<> derive_minimums(Policies& policies, size_t root);

/// Fails if minimums exceed a capacity. A policy on several shares may want all of its minimum from any one.
Result<> check_admission(const Policies& policies);

/// Warns of settings that are valid but have no effect.
void warn_of_unused_settings(Policies& policies);

}  // namespace weir::controller
