// Reads and checks a policy file.
#pragma once

#include "controller/policy/policies.hpp"

namespace weir::controller {

bool is_policy_file(const Value& document);
OptionInfo describe_policy_file();

/// A share that says `calibrate` has no capacity yet, so call check_admission again once it has been measured.
Result<Policies> read_policies(const Value& document);

}  // namespace weir::controller
