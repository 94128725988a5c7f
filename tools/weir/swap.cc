#include "tools/weir/live/change.hpp"

namespace weir::cli {
namespace {

Result<int> swap(const Arguments& arguments) {
  return change_module(arguments, "swap", Value::map({{"type", *arguments.value("TYPE")}}));
}

const Registration registration{{
    .name = "swap",
    .summary = "Replace a running module",
    .example = "weir swap blk::/disk scheduler wfq depth=4",
    .options = {version_option, json_option},
    .operands = {{"NAME", target_help},
                 {"ID", "The module's id, which the new one keeps"},
                 {"TYPE", "The new module's type"},
                 {"KEY=VALUE", "One of its options", Operand::Count::any}},
    .run = swap,
}};

}  // namespace
}  // namespace weir::cli
