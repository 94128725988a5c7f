#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "runtime/plan/plan.hpp"
#include "tools/weir/live/change.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<int> apply(const Arguments& arguments) {
  const std::string file = WEIR_TRY(find_stack_file(*arguments.value("FILE")));
  const std::string text = WEIR_TRY(read_document(file));
  const Value document = WEIR_TRY(in_file(file, parse_yaml(text)));
  Value params = Value::map({{"text", text}, {"file", file}, {"dry_run", arguments.has("--dry-run")}});
  if (const auto version = arguments.value(version_option.name)) params.add("version", *version);

  Result<Target> target = find_target(arguments.value("--to"));
  // A bad file is reported as one, whether or not a daemon runs.
  if (!target) WEIR_TRY(in_file(file, plan_stack(document)));
  if (!target) return Failure{target.error()};
  if (arguments.has("--to")) {
    const auto has_same_name = [&](const Value& info) {
      return field_of(info, "mount") == field_of(document, "mount");
    };
    params.add("stack", WEIR_TRY(target->stack_where(has_same_name,
                                                     fmt::format("at {}", in_quotes(text_at(document, "mount"))))));
  }
  const Value answer = WEIR_TRY(target->client.call("apply", params));
  report_answer_warnings(answer);
  if (print_if_json(arguments, answer)) return 0;
  for (const Value& change : items_at(answer, "changes")) print(printable(change.text) + '\n');
  if (items_at(answer, "changes").empty())
    say(fmt::format("{} is already like that", in_quotes(text_at(answer, "mount"))));
  return 0;
}

const Registration registration{{
    .name = "apply",
    .summary = "Change a mounted stack into what a file says, and print the changes",
    .example = "weir apply --dry-run tenants.yaml",
    .options = {{"--dry-run", nullptr, "Print the changes, and make none"},
                {"--to", "NAME", "Another stack than the file names, or the pid or job of a `weir run`"},
                version_option,
                json_option},
    .operands = {{"FILE", "A stack file, or the name of a ready stack"}},
    .run = apply,
}};

}  // namespace
}  // namespace weir::cli
