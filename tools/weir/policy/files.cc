#include "tools/weir/policy/files.hpp"

#include <fstream>

#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "controller/policy/policy_file.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<controller::Policies> policies_in(const std::string& file, const Value& document) {
  controller::Policies policies = WEIR_TRY(in_file(file, controller::read_policies(document)));
  report_warnings(policies.warnings, file);
  return policies;
}

Result<controller::Workload> workload_in(const std::string& file, const Value& document) {
  Warnings warnings;
  controller::Workload workload = WEIR_TRY(in_file(file, controller::read_workload(document, warnings)));
  report_warnings(warnings, file);
  return workload;
}

}  // namespace

Result<std::string> find_policy_file(const std::string& name) {
  return find_ready_file(name, "policies", "policy file").map([](const std::filesystem::path& path) {
    return path.string();
  });
}

Result<controller::Policies> load_policies(const std::string& file) {
  return policies_in(file, WEIR_TRY(load_yaml(file)));
}
Result<controller::Workload> load_workload(const std::string& file) {
  return workload_in(file, WEIR_TRY(load_yaml(file)));
}

Result<std::optional<Value>> check_controllers_file(const std::string& file, const Value& document) {
  if (document.find("mount") != nullptr) return std::nullopt;
  if (controller::is_policy_file(document)) return WEIR_TRY(policies_in(file, document)).document;
  if (controller::is_workload_file(document)) return normal_form(WEIR_TRY(workload_in(file, document)));
  return std::nullopt;
}

Result<> write_text(const std::string& file, const std::string& text) {
  if (std::ofstream stream{file}; stream << text << std::flush) return {};
  return system_failure("cannot write {}", in_quotes(file));
}

}  // namespace weir::cli
