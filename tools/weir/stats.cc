#include "runtime/control/client.hpp"
#include "runtime/stack/plan.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/statistics_table.hpp"

namespace weir::cli {
namespace {

Result<int> print_statistics(const Arguments& arguments) {
  Value params;
  if (const auto name = arguments.value("NAME")) params.add("stack", WEIR_TRY(parse_mount_name(*name)).text());
  const Value answer = WEIR_TRY(control::call_daemon("stats", params));
  if (arguments.has("--json")) {
    print_json(answer);
    return 0;
  }
  if (member(answer, "stacks").items.empty()) say("no stack that you may use is mounted");
  print(statistics_table(answer));
  return 0;
}

const Registration registration{{
    .name = "stats",
    .summary = "Print what each channel has moved and waited since its stack was mounted",
    .example = "weir stats fs::/data --json",
    .options = {json_option},
    .operands = {{"NAME", "Only this stack", Operand::Count::optional}},
    .run = print_statistics,
}};

}  // namespace
}  // namespace weir::cli
