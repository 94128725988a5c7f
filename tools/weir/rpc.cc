#include "base/json.hpp"
#include "base/rpc_client.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> call_once(const Arguments& arguments) {
  Value params;
  if (const auto text = arguments.value("JSON")) params = WEIR_TRY(parse_json(*text));
  print_json(WEIR_TRY(control::call_daemon(*arguments.value("METHOD"), params)));
  return 0;
}

const Registration registration{{
    .name = "rpc",
    .summary = "Make one call of the control API, and print its result as JSON",
    .example = R"(weir rpc create_queue_rule '{"stack": "fs::/data", "match": {"job": "etl"}, "queue": "etl"}')",
    .options = {{"--json", nullptr, "Print JSON, as it always does"}},
    .operands = {{"METHOD", "The method's name"}, {"JSON", "Its parameters, as an object", Operand::Count::optional}},
    .run = call_once,
}};

}  // namespace
}  // namespace weir::cli
