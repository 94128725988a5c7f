#include "runtime/mount/explain.hpp"

#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

Value params_in(const Arguments& arguments) {
  std::string path = *arguments.value("PATH");
  if (std::error_code error; !parse_mount_name(path)) {
    path = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  }
  Value query = Value::map({{"path", path}, {"user", ::geteuid()}});
  for (const std::string key :
       {"op", "size", "user", "group", "pid", "program", "job", "account", "thread", "context"}) {
    if (const auto given = arguments.value("--" + key)) query.set(key, *given);
  }
  if (Value* program = query.find("program")) program->text.erase(0, program->text.rfind('/') + 1);
  return query;
}

Result<Value> ask_file(const std::string& name, const Value& params) {
  const std::string file = WEIR_TRY(find_stack_file(name));
  const Plan plan = WEIR_TRY(plan_stack_file(file));
  const ExplainParams query = WEIR_TRY(read_explain_params(params));
  Value stacks = Value::list();
  if (governed_prefix_length(plan.mount, resolved_path_of(plan.mount), query.path) > 0) {
    stacks.items.push_back(WEIR_TRY(explain(plan.document, query)));
  }
  return Value::map({{"stacks", stacks}});
}

Result<Value> ask(const Arguments& arguments, const Value& query) {
  if (const auto file = arguments.value("--stack")) return ask_file(*file, query);
  return WEIR_TRY(find_target(arguments.value("--run"))).client.call("explain", query);
}

std::string explanation_text(const Value& stack) {
  Table table;
  table.add({"stack", text_at(stack, "mount")});
  for (const Value& rule : items_at(stack, "rules")) {
    table.add({"rule", fmt::format("{} of {}: {}", text_at(rule, "number"), text_at(rule, "module"),
                                   to_json(field_of(rule, "rule")))});
  }
  for (const Value& module : items_at(stack, "not_asked")) {
    table.add({"rule", fmt::format("unknown for {}, which only a running stack can ask", module.text)});
  }
  if (items_at(stack, "rules").empty() && stack.find("not_asked") == nullptr) table.add({"rule", "none matches"});
  table.add({"channel", text_at(stack, "channel")});
  std::string way;
  for (const Value& module : items_at(stack, "modules")) way += (way.empty() ? "" : " -> ") + module.text;
  table.add({"modules", way});
  for (const Value& limits : items_at(stack, "limits")) {
    std::string text;
    for (const Value& limit : limits.items) {
      if (limit.key != "module" && limit.key != "of") text += fmt::format("{} {}, ", limit.key, limit.text);
    }
    table.add({"limit", fmt::format("{}for the {}, in {}", text, text_at(limits, "of"), text_at(limits, "module"))});
  }
  return table.text();
}

Result<int> print_explanation(const Arguments& arguments) {
  const Value query = params_in(arguments);
  const Value answer = WEIR_TRY(ask(arguments, query));
  if (print_if_json(arguments, answer)) return 0;
  const std::vector<Value>& stacks = items_at(answer, "stacks");
  for (const Value& stack : stacks) print((&stack == stacks.data() ? "" : "\n") + explanation_text(stack));
  if (stacks.empty()) print(fmt::format("no stack governs {}\n", in_quotes(text_at(query, "path"))));
  return 0;
}

const Registration registration{{
    .name = "explain",
    .summary = "Say which stack, rule, channel and limits a request would get",
    .example = "weir explain /data/app.log --op write --program rsync --job etl",
    .options = {{"--op", "OP", "read, write, sync, or a metadata call; by default read"},
                {"--size", "SIZE", "The size of the read or write; by default 4KiB"},
                {"--program", "NAME", "The executable"},
                {"--job", "NAME", "The job"},
                {"--account", "NAME", "The job's account"},
                {"--user", "USER", "By default you"},
                {"--group", "GROUP", "By default that user's groups"},
                {"--pid", "PID", "The process's id"},
                {"--thread", "NAME", "The thread's name"},
                {"--context", "TAG", "The thread's context tag"},
                {"--stack", "FILE", "Ask this stack file, and not the daemon"},
                {"--run", "PID|JOB", "Ask the private runtime of this `weir run`, and not the daemon"},
                json_option},
    .operands = {{"PATH", "A file, which need not exist, or a stack's name"}},
    .run = print_explanation,
}};

}  // namespace
}  // namespace weir::cli
