// Whether what a policy file promises can be kept.
#pragma once

#include "controller/policy/policies.hpp"

namespace weir::controller {

/// Gives a parent with no minimum the sum of its children's, and fails if they do not fit into what it has.
Result<> settle_minimums(Policies& policies, size_t root);

/// Fails if minimums exceed a capacity. A policy on several shares may want all of its minimum from any one.
Result<> check_admission(const Policies& policies);

/// Settings that are valid and do nothing.
void warn_of_idle_settings(Policies& policies);

}  // namespace weir::controller
