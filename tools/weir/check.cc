#include "runtime/base/install_tree.hpp"
#include "runtime/base/yaml.hpp"
#include "runtime/base/yaml_writer.hpp"
#include "runtime/stack/plan.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> check(const Arguments& arguments) {
  const std::filesystem::path file = WEIR_TRY(find_stack_file(*arguments.value("FILE")));
  const Value document = WEIR_TRY(load_yaml(file));
  const Plan plan = WEIR_TRY(in_file(file.native(), plan_stack(document)));
  report_warnings(plan.warnings, file.native());
  if (arguments.has("--json")) {
    print_json(plan.document);
  } else {
    print(to_yaml(plan.document));
  }
  return 0;
}

const Registration registration{{
    .name = "check",
    .summary = "Validate a stack file and print what it means; needs no daemon",
    .example = "weir check stacks/tenants.yaml",
    .options = {json_option},
    .operands = {{"FILE", "A stack file, or the name of a ready stack"}},
    .run = check,
}};

}  // namespace
}  // namespace weir::cli
