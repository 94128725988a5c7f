#include "runtime/control/client.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/live/target.hpp"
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

Value list_runs() {
  Value runs = Value::list();
  for (const RunNote& run : find_runs()) {
    Result<control::Client> client = control::Client::connect(run.directory, 1s);
    const Value listed = client ? client->call("list").value_or(Value{}) : Value{};
    if (member(listed, "stacks").items.empty()) continue;
    runs.items.push_back(Value::map(
        {{"pid", run.pid}, {"job", run.job}, {"command", run.command}, {"stacks", member(listed, "stacks")}}));
  }
  return runs;
}

std::string stacks_table(const Value& stacks) {
  if (stacks.items.empty()) return {};
  Table table;
  table.add({"STACK", "EXECUTION", "MODULES"});
  for (const Value& stack : stacks.items) {
    table.add({member(stack, "mount").text, member(stack, "execution").text, modules_text(member(stack, "modules"))});
  }
  return table.text();
}

std::string runs_table(const Value& runs) {
  if (runs.items.empty()) return {};
  Table table;
  table.add({"RUN", "JOB", "STACK", "MODULES", "COMMAND"});
  for (const Value& run : runs.items) {
    const std::string& job = member(run, "job").text;
    for (const Value& stack : member(run, "stacks").items) {
      table.add({member(run, "pid").text, job.empty() ? "-" : job, member(stack, "mount").text,
                 modules_text(member(stack, "modules")), member(run, "command").text});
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
  for (const Value& warning : member(answer, "warnings").items) say("warning: " + warning.text);
  if (arguments.has("--json")) {
    if (!runs.items.empty()) answer.add("runs", runs);
    print_json(answer);
    return 0;
  }
  const std::string mounted = stacks_table(member(answer, "stacks"));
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
