#include "base/fields.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/statistics_table.hpp"

namespace weir::cli {
namespace {

Result<int> print_statistics(const Arguments& arguments) {
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  const Value answer =
      WEIR_TRY(target.client.call("stats", target.stack ? Value::map({{"stack", *target.stack}}) : Value{}));
  if (print_if_json(arguments, answer)) return 0;
  if (items_at(answer, "stacks").empty()) say("no stack that you may use is mounted");
  print(statistics_table(answer));
  return 0;
}

const Registration registration{{
    .name = "stats",
    .summary = "Print what each channel has moved and waited since its stack was mounted",
    .example = "weir stats fs::/data --json",
    .options = {json_option},
    .operands = {{"NAME", target_help, Operand::Count::optional}},
    .run = print_statistics,
}};

}  // namespace
}  // namespace weir::cli
