#include "tools/weir/policy/cluster_options.hpp"

namespace weir::cli {
namespace {

const Registration registration{{
    .name = "reload",
    .summary = "Make the controller read its policy file again; a bad file changes nothing",
    .example = "weir reload",
    .operands = {run_operand},
    .run =
        [](const Arguments& arguments) {
          return call_controller(arguments, "reload").map([](const Value& /*answer*/) { return 0; });
        },
}};

}  // namespace
}  // namespace weir::cli
