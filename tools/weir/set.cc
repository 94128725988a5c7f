#include "tools/weir/live/change.hpp"

namespace weir::cli {
namespace {

Result<int> set(const Arguments& arguments) {
  if (arguments.values("KEY=VALUE").empty()) return bad_input({}, "KEY=VALUE is missing");
  return change_module(arguments, "set", {});
}

const Registration registration{{
    .name = "set",
    .summary = "Change a running module's options",
    .example = "weir set fs::/data limit rate=20MiB/s channels.bulk.rate=5MiB/s\nweir set 4711 limit read=paused",
    .options = {version_option, json_option},
    .operands = {{"NAME", target_help},
                 {"ID", "The module's id; the limits of a `weir run` are `limit`"},
                 {"KEY=VALUE", "An option, with dots between its parts; no VALUE restores the default",
                  Operand::Count::any}},
    .run = set,
}};

}  // namespace
}  // namespace weir::cli
