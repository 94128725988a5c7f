#include "tools/weir/live/daemon_options.hpp"

#include <weir/text.hpp>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/yaml.hpp"
#include "runtime/metrics/stack_metrics.hpp"
#include "runtime/stack/made_channels.hpp"

namespace weir::cli {
namespace {

namespace fs = std::filesystem;

fs::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// A daemon in a directory of its own is a second one, or an experiment, and must not take the first one's devices.
fs::path usual_folder() {
  if (!path_in("WEIR_DIR").empty()) return {};
  if (::geteuid() == 0) return "/etc/weir/stacks.d";
  if (!path_in("XDG_CONFIG_HOME").empty()) return path_in("XDG_CONFIG_HOME") / "weir/stacks.d";
  return path_in("HOME").empty() ? fs::path{} : path_in("HOME") / ".config/weir/stacks.d";
}

Result<> mount_file(Runtime& runtime, const fs::path& file, const control::Log& log) {
  const Value document = WEIR_TRY(load_yaml(file));
  Plan plan = WEIR_TRY(plan_stack(document));
  for (Error warning : plan.warnings) {
    warning.file = file;
    log(warning.text_as_warning());
  }
  const std::string name = plan.mount.text();
  WEIR_TRY(runtime.mount(std::move(plan)));
  log("mounted " + printable(name) + " from " + printable(file.native()));
  return {};
}

}  // namespace

Result<std::optional<uint32_t>> admin_group_in(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.value(admin_group_option.name);
  if (!name) return std::nullopt;
  if (const std::optional<uint32_t> group = account_number(Per::group, *name)) return group;
  return bad_input({}, "--admin-group: this machine has no group " + in_quotes(*name));
}

Result<std::vector<fs::path>> configured_stack_files(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.value(config_option.name);
  const fs::path folder = given ? fs::path{*given} : usual_folder();
  if (std::error_code error; given && (fs::directory_iterator{folder, error}, error)) {
    return bad_input({}, "--config: cannot read " + in_quotes(*given) + ": " + error.message());
  }
  std::vector<fs::path> files;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))) files.push_back(folder / name);
  }
  return files;
}

void mount_configured_stacks(Runtime& runtime, const std::vector<fs::path>& files, const control::Log& log) {
  if (runtime.is_configured() || files.empty()) return;
  for (const fs::path& file : files) {
    const Result<> mounted = in_file(file.native(), mount_file(runtime, file, log));
    if (!mounted) log("not mounted: " + mounted.error().text());
  }
  runtime.mark_configured();
}

Result<std::unique_ptr<metrics::Endpoint>> serve_metrics(const Arguments& arguments, control::Server& server) {
  const std::optional<std::string> address = arguments.value(metrics_option.name);
  if (!address) return nullptr;
  return metrics::Endpoint::start(*address, [&server]() -> Result<std::string> {
    const auto answer =
        parse_json(server.call(R"({"jsonrpc":"2.0","id":1,"method":"activity","params":{"sample":false}})"));
    const Value* result = answer ? answer->find("result") : nullptr;
    if (result == nullptr) return fail("the daemon does not answer");
    return metrics::stack_metrics(*result);
  });
}

}  // namespace weir::cli
