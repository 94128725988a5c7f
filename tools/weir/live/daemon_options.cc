#include "tools/weir/live/daemon_options.hpp"

#include "base/files.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/processes.hpp"
#include "runtime/control/stack_metrics.hpp"
#include "runtime/mount/made_channels.hpp"

namespace weir::cli {
namespace {

namespace fs = std::filesystem;

/// A daemon in a directory of its own is a second one, or an experiment, and must not take the first one's devices.
fs::path usual_folder() {
  if (!environment_variable("WEIR_DIR").empty()) return {};
  if (::geteuid() == 0) return "/etc/weir/stacks.d";
  if (const fs::path config = environment_variable("XDG_CONFIG_HOME"); !config.empty()) return config / "weir/stacks.d";
  const fs::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".config/weir/stacks.d";
}

}  // namespace

Result<std::optional<uint32_t>> admin_group_in(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.value(admin_group_option.name);
  if (!name) return std::nullopt;
  if (const std::optional<uint32_t> group = account_number(Per::group, *name)) return group;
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
    const Value activity = result_of("activity", Value::map({{"sample", false}}));
    const Value listed = result_of("list", {});
    if (activity.is_null() || listed.is_null()) return fail("the daemon does not answer");
    return metrics::stack_metrics(activity) + metrics::state_metrics(listed);
  });
}

}  // namespace weir::cli
