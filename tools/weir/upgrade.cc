#include "base/fields.hpp"
#include "base/messages.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> upgrade(const Arguments& arguments) {
  std::error_code error;
  const std::string library = std::filesystem::canonical(*arguments.value("LIBRARY"), error);
  if (error) return bad_input({}, "cannot read {}: {}", in_quotes(*arguments.value("LIBRARY")), error.message());
  Target target = WEIR_TRY(find_target(arguments.value("--run")));
  const Value answer = WEIR_TRY(target.client.call("upgrade", Value::map({{"library", library}})));
  if (print_if_json(arguments, answer)) return 0;
  const std::string type = printable(text_at(answer, "type"));
  for (const Value& stack : items_at(answer, "stacks")) {
    print(fmt::format("upgraded {} in {}\n", type, printable(stack.text)));
  }
  if (items_at(answer, "stacks").empty()) say(fmt::format("no stack has a {} yet; the next will get this build", type));
  return 0;
}

const Registration registration{{
    .name = "upgrade",
    .summary = "Move every instance of a module to a new build of it",
    .example = "weir upgrade build/libtally.so",
    .options = {{"--run", "PID|JOB", "In the private runtime of this `weir run`, and not in the daemon"}, json_option},
    .operands = {{"LIBRARY", "The new build"}},
    .run = upgrade,
}};

}  // namespace
}  // namespace weir::cli
