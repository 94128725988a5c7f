// Policy and workload files, as commands read them. Warnings are printed.
#pragma once

#include "controller/policy/policies.hpp"
#include "controller/sim/workload.hpp"

namespace weir::cli {

/// The file `name` if there is one, or else the ready policy file of that name.
Result<std::string> find_policy_file(const std::string& name);

Result<controller::Policies> load_policies(const std::string& file);
Result<controller::Workload> load_workload(const std::string& file);

/// The normal form of a policy or workload file; nothing if `document` is neither.
Result<std::optional<Value>> check_controllers_file(const std::string& file, const Value& document);

Result<> write_text(const std::string& file, const std::string& text);

}  // namespace weir::cli
