#include "base/fields.hpp"
#include "base/yaml.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> show(const Arguments& arguments) {
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  const std::string stack = WEIR_TRY(target.stack_where([](const Value& /*info*/) { return true; }, "of its own"));
  const Value answer = WEIR_TRY(target.client.call("show", Value::map({{"stack", stack}})));
  const Value& document = field_of(answer, arguments.has("--in-force") ? "in_force" : "document");
  if (print_if_json(arguments, document)) return 0;
  print(to_yaml(document));
  return 0;
}

const Registration registration{{
    .name = "show",
    .summary = "Print the file that would make a running stack as it is now",
    .example = "weir show fs::/data > data.yaml",
    .options = {{"--in-force", nullptr, "With a controller's overlay, and each timetable's present rate"}, json_option},
    .operands = {{"NAME", target_help}},
    .run = show,
}};

}  // namespace
}  // namespace weir::cli
