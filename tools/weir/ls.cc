#include <fmt/core.h>

#include "base/fields.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

std::string modules_text(const Value& modules) {
  std::string text;
  for (const Value& module : modules.items) {
    const std::string& id = text_at(module, "id");
    const std::string& type = text_at(module, "type");
    text += (text.empty() ? "" : ", ") + id + (id == type ? "" : fmt::format(" ({})", type));
  }
  return text;
}

Value list_runs() {
  Value runs = Value::list();
  for (const RunRecord& run : find_runs()) {
    Result<control::Client> client = control::Client::connect(run.directory, 1s);
    const Value listed = client ? client->call("list").value_or(Value{}) : Value{};
    if (items_at(listed, "stacks").empty()) continue;
    runs.items.push_back(Value::map(
        {{"pid", run.pid}, {"job", run.job}, {"command", run.command}, {"stacks", field_of(listed, "stacks")}}));
  }
  return runs;
}

/// The last column is there only if some stack is not simply running.
std::string stacks_table(const Value& listed) {
  std::vector<Value> stacks = items_at(listed, "stacks");
  std::ranges::copy(items_at(listed, "unavailable"), std::back_inserter(stacks));
  if (stacks.empty()) return {};
  const bool shows_state =
      std::ranges::any_of(stacks, [](const Value& stack) { return stack.find("state") != nullptr; });
  Table table;
  const auto add = [&](std::vector<std::string> row) {
    if (!shows_state) row.pop_back();
    table.add(std::move(row));
  };
  add({"STACK", "EXECUTION", "MODULES", "STATE"});
  const auto or_else = [](const std::string& text, const char* other) { return text.empty() ? other : text; };
  for (const Value& stack : stacks) {
    const std::string& cause = text_at(stack, "cause");
    add({text_at(stack, "mount"), or_else(text_at(stack, "execution"), "-"),
         or_else(modules_text(field_of(stack, "modules")), "-"),
         or_else(text_at(stack, "state"), "running") + (cause.empty() ? "" : ": " + cause)});
  }
  return table.text();
}

std::string runs_table(const Value& runs) {
  if (runs.items.empty()) return {};
  Table table;
  table.add({"RUN", "JOB", "STACK", "MODULES", "COMMAND"});
  for (const Value& run : runs.items) {
    const std::string& job = text_at(run, "job");
    for (const Value& stack : items_at(run, "stacks")) {
      table.add({text_at(run, "pid"), job.empty() ? "-" : job, text_at(stack, "mount"),
                 modules_text(field_of(stack, "modules")), text_at(run, "command")});
    }
  }
  return table.text();
}

Result<int> list_stacks(const Arguments& arguments) {
  const Value runs = list_runs();
  Result<Value> listed = control::call_daemon("list");
  if (!listed && listed.error().fault == Fault::not_found && !runs.items.empty()) {
    listed = Value::map({{"stacks", Value::list()}});
  }
  Value answer = WEIR_TRY(std::move(listed));
  for (const Value& warning : items_at(answer, "warnings")) say(fmt::format("warning: {}", warning.text));
  if (arguments.has("--json")) {
    if (!runs.items.empty()) answer.add("runs", runs);
    print_json(answer);
    return 0;
  }
  const std::string mounted = stacks_table(answer);
  if (mounted.empty() && runs.items.empty()) say("no stack that you may use is mounted");
  print(mounted + (mounted.empty() || runs.items.empty() ? "" : "\n") + runs_table(runs));
  return 0;
}

const Registration registration{{
    .name = "ls",
    .summary = "List the mounted stacks, and the runs that have stacks of their own",
    .example = "weir ls --json",
    .options = {json_option},
    .run = list_stacks,
}};

}  // namespace
}  // namespace weir::cli
