#include "base/install_tree.hpp"
#include "base/yaml.hpp"
#include "runtime/plan/plan.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/files.hpp"

namespace weir::cli {
namespace {

Result<Value> normal_form(const std::string& file, const Value& document) {
  if (std::optional<Value> normal = WEIR_TRY(check_controllers_file(file, document))) return *normal;
  const Plan plan = WEIR_TRY(in_file(file, plan_stack(document)));
  report_warnings(plan.warnings, file);
  return plan.document;
}

Result<int> check(const Arguments& arguments) {
  const std::string name = *arguments.value("FILE");
  const Result<std::string> policies = find_policy_file(name);
  const Result<std::filesystem::path> stack = find_stack_file(name);
  const std::filesystem::path file = !stack && policies ? std::filesystem::path{*policies} : WEIR_TRY(stack);
  const Value document = WEIR_TRY(load_yaml(file));
  const Value normal = WEIR_TRY(normal_form(file, document));
  if (print_if_json(arguments, normal)) return 0;
  print(to_yaml(normal));
  return 0;
}

const Registration registration{{
    .name = "check",
    .summary = "Validate a stack, policy or workload file and print what it means; needs no daemon",
    .example = "weir check stacks/tenants.yaml",
    .options = {json_option},
    .operands = {{"FILE", "A file, or the name of a ready stack or policy file"}},
    .run = check,
}};

}  // namespace
}  // namespace weir::cli
