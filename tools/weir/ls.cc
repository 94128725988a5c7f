#include "runtime/control/client.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

std::string modules_text(const Value& modules) {
  std::string text;
  for (const Value& module : modules.items) {
    const std::string& id = member(module, "id").text;
    const std::string& type = member(module, "type").text;
    text += (text.empty() ? "" : ", ") + id + (id == type ? "" : " (" + type + ")");
  }
  return text;
}

Result<int> list_stacks(const Arguments& arguments) {
  const Value answer = WEIR_TRY(control::call_daemon("list"));
  const std::vector<Value>& stacks = member(answer, "stacks").items;
  if (arguments.has("--json")) {
    print_json(answer);
  } else if (stacks.empty()) {
    say("no stack that you may use is mounted");
  } else {
    Table table;
    table.add({"STACK", "EXECUTION", "MODULES"});
    for (const Value& stack : stacks) {
      table.add({member(stack, "mount").text, member(stack, "execution").text, modules_text(member(stack, "modules"))});
    }
    print(table.text());
  }
  return 0;
}

const Registration registration{{
    .name = "ls",
    .summary = "List the mounted stacks",
    .example = "weir ls --json",
    .options = {json_option},
    .run = list_stacks,
}};

}  // namespace
}  // namespace weir::cli
