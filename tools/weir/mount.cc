#include <cstdio>
#include <weir/text.hpp>

#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/rpc_client.hpp"
#include "base/yaml.hpp"
#include "runtime/plan/plan.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> mount(const Arguments& arguments) {
  const std::string file = WEIR_TRY(find_stack_file(*arguments.value("FILE")));
  const std::string text = WEIR_TRY(read_document(file));
  const Value document = WEIR_TRY(in_file(file, parse_yaml(text)));
  Result<Value> mounted = control::call_daemon("mount", Value::map({{"text", text}, {"file", file}}));
  // A bad file is reported as one, whether or not a daemon runs and would take it from this user. The daemon judges
  // first, since it may know module types that this process does not.
  if (!mounted && (mounted.error().fault == Fault::not_found || mounted.error().fault == Fault::denied)) {
    WEIR_TRY(in_file(file, plan_stack(document)));
  }
  const Value answer = WEIR_TRY(std::move(mounted));
  for (const Value& warning : items_at(answer, "warnings")) {
    std::fprintf(stderr, "%s\n", printable(warning.text).c_str());
  }
  print_if_json(arguments, answer);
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
