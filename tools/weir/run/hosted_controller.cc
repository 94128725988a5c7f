#include "tools/weir/run/stacks.hpp"

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "controller/cluster/service.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/files.hpp"

namespace weir::cli {
namespace {

using controller::Policies;
using controller::Service;

Result<Plan> plan_for(const Policies& policies, size_t share) {
  if (const std::string& stack = policies.shares[share].stack.value; !stack.starts_with("fs::")) {
    return bad_input({}, "--policy: {} has no files; give its stack with --stack", in_quotes(stack));
  }
  const auto needs_scheduler = [&](const controller::Policy& policy) { return policy.is_in(share) && policy.priority; };
  const bool has_scheduler = std::ranges::any_of(policies.policies, needs_scheduler);
  return plan_on_real_files(
      policies.shares[share].stack.value,
      {Value::map({{"type", "classifier"}}), Value::map({{"id", "policy"}, {"type", "token_bucket"}}),
       has_scheduler ? Value::map({{"type", "priority"}}) : Value{}});
}

/// The command must not start before its policies hold, nor at all if they cannot.
void await_first_overlays(Service& service, const Ready& ready) {
  if (!service.is_settled()) return service.loop().after(1ms, [&] { await_first_overlays(service, ready); });
  const Value status = service.status();
  const std::vector<Value>& problems = items_at(status, "problems");
  if (problems.empty()) return ready({});
  ready(fail("--policy: {}: {}", text_at(problems.front(), "stack"), text_at(problems.front(), "problem")));
}

}  // namespace

Result<HostedService> host_controller(const std::string& name, const std::vector<std::string>& paths,
                                      std::vector<LayeredPlan>& plans, uint32_t next_layer) {
  std::error_code ignored;
  const std::string file = WEIR_TRY(find_policy_file(name));
  Policies policies = WEIR_TRY(load_policies(file));
  if (!paths.empty() && policies.shares.size() > 1) return bad_input({}, "--path needs a policy file with one share");
  if (!paths.empty()) policies.shares.front().stack.value = "fs::" + paths.front();
  WEIR_TRY(in_file(file, controller::calibrate_shares(policies, {}, say)));
  for (size_t share = 0; share < policies.shares.size(); ++share) {
    const auto serves = [&](const LayeredPlan& each) {
      const auto classifies = [](const PlannedModule& module) { return module.type->hooks.role == Role::classifies; };
      return each.plan.mount.text() == policies.shares[share].stack.value &&
             std::ranges::any_of(each.plan.modules, classifies);
    };
    if (std::ranges::none_of(plans, serves)) plans.push_back({WEIR_TRY(plan_for(policies, share)), next_layer});
  }
  return [policies, file = std::filesystem::absolute(file, ignored)](const std::filesystem::path& directory,
                                                                     const Ready& ready) {
    const auto service = Service::create({.file = file, .local_nodes = {directory}, .directory = directory}, policies);
    if (!service) return ready(Failure{service.error()});
    await_first_overlays(**service, ready);
    (*service)->loop().run();
  };
}

}  // namespace weir::cli
