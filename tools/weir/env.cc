#include <fmt/core.h>
#include <unistd.h>

#include "base/processes.hpp"
#include "base/random.hpp"
#include "guest/attach/links.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {
namespace {

/// Quotes only where a shell needs it, since `env $(weir env)` would keep the quotes.
std::string for_shell(const std::string& value) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view{"/._-+:@%,="}.find(char(letter)) != std::string_view::npos;
  };
  if (std::ranges::all_of(value, is_plain)) return value;
  std::string quoted = "'";
  for (const char letter : value) quoted += letter == '\'' ? std::string{"'\\''"} : std::string{letter};
  return quoted + '\'';
}

/// Holds `ARRAY_TASK:JOB` for the job that is that task. Slurm leaves an array's variables in the jobs that it submits.
constexpr const char* array_scope_variable = "WEIR_ARRAY_SCOPE";

struct ArrayTask {
  std::string array;
  std::string scope;
};

std::optional<ArrayTask> own_array_task() {
  const std::string array = environment_variable("SLURM_ARRAY_JOB_ID");
  const std::string task = array + '_' + environment_variable("SLURM_ARRAY_TASK_ID") + ':';
  const std::string scope = task + environment_variable(guest::slurm_job_variable);
  const std::string inherited = environment_variable(array_scope_variable);
  if (array.empty() || (inherited.starts_with(task) && inherited != scope)) return std::nullopt;
  return ArrayTask{array, scope};
}

/// Whether the job has a name other than its id.
bool is_job_named() {
  return guest::own_label(guest::job_variables).name != environment_variable(guest::slurm_job_variable);
}

Result<int> print_environment(const Arguments& arguments) {
  std::optional<std::string> job = arguments.value("--job");
  const std::optional<ArrayTask> task = arguments.has("--whole-array") ? own_array_task() : std::nullopt;
  if (task && !job && !is_job_named()) job = task->array;
  if (job) WEIR_TRY(set_job(*job));
  const RunScope scope{.exempt = arguments.values("--exempt"),
                       .run = random_text(12),
                       .interception = arguments.value("--intercept").value_or(""),
                       .is_environment = true};
  if (arguments.has("--intercept")) WEIR_TRY(check_interception(scope.interception));
  const std::string interposer = WEIR_TRY(find_interposer());
  const std::optional<Daemon> daemon = WEIR_TRY(join_daemon());
  if (!daemon) return no_daemon("");
  const std::string links = WEIR_TRY(with_inherited_links(link_text(daemon->address, scope)));

  // What the variables already hold here is kept, and is printed even if it needs no change.
  Value variables = Value::map();
  const guest::EnvironmentEdits edits{environ, {.interposer = interposer, .runtimes = links}, true};
  std::vector<char*> room(edits.size() / sizeof(char*) + 1);
  char* const* amended = edits.apply(room.data());
  for (const char* name : {guest::preload_variable, guest::runtimes_variable, guest::sanitizer_variable}) {
    variables.add(name, guest::find_variable(amended, name));
  }
  for (const char* name : {guest::job_variables.own, guest::job_variables.scope}) {
    if (const char* value = guest::find_variable(amended, name); job && value != nullptr) variables.add(name, value);
  }
  if (task) variables.add(array_scope_variable, task->scope);

  // Only the interposer examines a program before it starts, and the shell that takes these variables has none.
  say("a static, Go or musl program is not governed if what takes these variables starts it directly; "
      "use `weir run -- PROGRAM`, or for a whole shell `exec weir run -- \"$SHELL\"`");
  if (print_if_json(arguments, variables)) return 0;
  const bool is_raw = arguments.has("--raw");
  const char* prefix = is_raw || arguments.has("--plain") ? "" : "export ";
  for (const Value& each : variables.items)
    print(fmt::format("{}{}={}\n", prefix, each.key, is_raw ? each.text : for_shell(each.text)));
  return 0;
}

const Registration registration{{
    .name = "env",
    .summary = "Print the variables that put dynamic programs under the daemon",
    .example = "eval \"$(weir env --job etl)\"\nweir env --plain > /run/backup.env",
    .options = {{"--job", "NAME", "The job that rules match"},
                {"--whole-array", nullptr, "In a task of a Slurm array, the job is the array, and not the task"},
                {"--exempt", "PROGRAM", "Leave this program alone", true},
                {"--intercept", "WAY", "As for `weir run`: auto, preload or seccomp", false, "auto preload seccomp"},
                {"--plain", nullptr, "Print NAME=VALUE, without `export`"},
                {"--raw", nullptr, "As --plain, and with no quotes, for what is no shell"},
                json_option},
    .run = print_environment,
}};

}  // namespace
}  // namespace weir::cli
