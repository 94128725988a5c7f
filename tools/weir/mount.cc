#include <cstdio>
#include <weir/text.hpp>

#include "runtime/base/install_tree.hpp"
#include "runtime/base/yaml.hpp"
#include "runtime/control/client.hpp"
#include "runtime/stack/plan.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> mount(const Arguments& arguments) {
  const std::string file = WEIR_TRY(find_stack_file(*arguments.value("FILE")));
  const std::string text = WEIR_TRY(read_document(file));
  // A bad file is reported as one, whether or not a daemon runs and would take it from this user.
  WEIR_TRY(in_file(file, parse_yaml(text).and_then([](const Value& document) { return plan_stack(document); })));
  const Value answer = WEIR_TRY(control::call_daemon("mount", Value::map({{"text", text}, {"file", file}})));
  for (const Value& warning : member(answer, "warnings").items) {
    std::fprintf(stderr, "%s\n", printable(warning.text).c_str());
  }
  if (arguments.has("--json")) print_json(answer);
  return 0;
}

const Registration registration{{
    .name = "mount",
    .summary = "Put a stack into the daemon's namespace",
    .example = "weir mount stacks/tenants.yaml",
    .options = {{"--json", nullptr, "Print the stack's name and the warnings as JSON"}},
    .operands = {{"FILE", "A stack file, or the name of a ready stack"}},
    .run = mount,
}};

}  // namespace
}  // namespace weir::cli
