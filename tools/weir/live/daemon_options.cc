#include "tools/weir/live/daemon_options.hpp"

#include <sched.h>

#include <sstream>
#include <weir/match.hpp>

#include "base/files.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/processes.hpp"
#include "runtime/control/stack_metrics.hpp"
#include "runtime/queues/mapping_guard.hpp"

namespace weir::cli {
namespace {

namespace fs = std::filesystem;

/// A daemon under WEIR_DIR is a second daemon or an experiment, and must not take the first daemon's devices.
fs::path usual_folder() {
  if (!environment_variable("WEIR_DIR").empty()) return {};
  if (::geteuid() == 0) return "/etc/weir/stacks.d";
  if (const fs::path config = environment_variable("XDG_CONFIG_HOME"); !config.empty()) return config / "weir/stacks.d";
  const fs::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".config/weir/stacks.d";
}

template <class T>
Result<> read(const Arguments& arguments, const std::string& option, T& value, T least, T most) {
  if (!arguments.has(option)) return {};
  value = WEIR_TRY(arguments.value_or(option, value));
  if (value >= least && value <= most) return {};
  return bad_input({}, "{} runs from {} to {}", option, Codec<T>::write(least).text, Codec<T>::write(most).text);
}

Result<std::vector<uint32_t>> cpus_in(const std::string& list) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return system_failure("--pin: cannot list the CPUs");
  std::vector<uint32_t> cpus;
  std::istringstream words{list + ','};
  for (std::string word; std::getline(words, word, ',');) {
    const uint32_t cpu = WEIR_TRY(parse_option<uint32_t>("--pin", word));
    if (!CPU_ISSET(cpu, &allowed)) return bad_input({}, "--pin: this process may not run on CPU {}", cpu);
    cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

Result<std::optional<uint32_t>> admin_group_in(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.value(admin_group_option.name);
  if (!name) return std::nullopt;
  if (const std::optional<uint32_t> group = find_account(Per::group, *name)) return group;
  return bad_input({}, "--admin-group: this machine has no group {}", in_quotes(*name));
}

Result<std::vector<fs::path>> configured_stack_files(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.value(config_option.name);
  const fs::path folder = given ? fs::path{*given} : usual_folder();
  if (std::error_code error; given && (fs::directory_iterator{folder, error}, error)) {
    return bad_input({}, "--config: cannot read {}: {}", in_quotes(*given), error.message());
  }
  std::vector<fs::path> files;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))) files.push_back(folder / name);
  }
  return files;
}

Result<std::unique_ptr<metrics::Endpoint>> serve_metrics(const Arguments& arguments, control::Server& server) {
  const std::optional<std::string> address = arguments.value(metrics_option.name);
  if (!address) return nullptr;
  return metrics::Endpoint::start(*address, [&server]() -> Result<std::string> {
    const auto result_of = [&server](const char* method, const Value& params) {
      Value response = parse_json(server.call(control::request_line(method, params))).value_or(Value{});
      return control::result_in_response(std::move(response), "the daemon").value_or(Value{});
    };
    const Value activity = result_of("activity", Value::map({{"sample", false}, {"histograms", true}}));
    const Value listed = result_of("list", {});
    if (activity.is_null() || listed.is_null()) return fail("the daemon does not answer");
    return metrics::stack_metrics(activity) + metrics::state_metrics(listed);
  });
}

std::vector<Option> with_queued_options(std::vector<Option> others) {
  others.insert(others.end(),
                {{"--workers", "N", "Threads that serve queued stacks; by default one for each core, from 2 to 8"},
                 {"--policy", "NAME", "How queues are assigned to workers: dynamic, the default, or round_robin"},
                 {"--pin", "CPUS", "Pin the workers to these CPUs in turn, such as 2,3"},
                 {"--grant-deadline", "TIME", "How long a program's own call keeps its place in a scheduler; 1s"},
                 {"--max-clients", "N", "Processes that may have queues; 1024"},
                 {"--max-queues", "N", "Queues, of all clients together; 4096"},
                 {"--max-memory", "SIZE", "Memory of all queues together; 2GiB"}});
  return others;
}

Result<QueuedOptions> queued_options(const Arguments& arguments) {
  constexpr uint32_t most_queues = MappingGuard::most_guards;
  QueuedOptions options;
  WEIR_TRY(read(arguments, "--workers", options.workers, 1U, max_workers));
  WEIR_TRY(read(arguments, "--policy", options.policy, Policy::dynamic, Policy::round_robin));
  WEIR_TRY(read<Duration>(arguments, "--grant-deadline", options.grant_deadline, 1ms, 24h));
  WEIR_TRY(read(arguments, "--max-clients", options.max_clients, 1U, most_queues));
  WEIR_TRY(read(arguments, "--max-queues", options.max_queues, 1U, most_queues));
  WEIR_TRY(read(arguments, "--max-memory", options.max_memory, 1_MiB, 16384_GiB));
  if (const auto list = arguments.value("--pin")) options.cpus = WEIR_TRY(cpus_in(*list));
  return options;
}

}  // namespace weir::cli
