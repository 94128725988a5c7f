#include "runtime/mount/explain.hpp"

#include <grp.h>
#include <pwd.h>

#include <weir/match.hpp>
#include <weir/path.hpp>

#include "base/messages.hpp"
#include "runtime/mount/document.hpp"
#include "runtime/mount/made_channels.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

class NoHost final : public Host {
 public:
  Instant now() override { return Instant{1h}; }
  ChannelId channel_for(ChannelId parent, Per /*per*/, const Caller& /*caller*/) override { return parent; }
  uint32_t lease_generation() override { return 1; }
  void recall_leases() override {}
};

Result<uint32_t> account(Per per, const std::string& name) {
  if (const std::optional<uint32_t> number = find_account(per, name)) return *number;
  return bad_input({}, "this machine has no {} {}", Codec<Per>::write(per).text, in_quotes(name));
}

/// The user's primary group comes first.
std::vector<uint32_t> groups_of(uint32_t user) {
  const passwd* entry = ::getpwuid(user);  // NOLINT(concurrency-mt-unsafe): one thread calls the runtime.
  if (entry == nullptr) return {user};
  std::vector<uint32_t> groups(1024);
  auto count = static_cast<int>(groups.size());
  ::getgrouplist(entry->pw_name, entry->pw_gid, groups.data(), &count);
  groups.resize(std::clamp<size_t>(static_cast<size_t>(count), 1, groups.size()));
  return groups;
}

constexpr std::string_view rule_prefix = "explained-rule-";

/// Gives each rule a channel named for its number, so that the module's answer tells which one matched.
Result<Plan> plan_with_numbered_rules(Value document) {
  for (Value& module : modules_of(document)) {
    if (!has_role(module, Role::classifies) || module.find("rules") == nullptr) continue;
    module.erase("report_unmatched");
    module.erase("hold_unmatched");
    for (size_t number = 0; Value & rule : rules_of(module)) {
      rule.erase("per");
      rule.set("channel", fmt::format("{}{}", rule_prefix, number++));
    }
  }
  return plan_stack(document);
}

std::string made_name(const Value& rule, const Caller& caller) {
  const std::string& per = text_at(rule, "per");
  if (per == "job") return std::string{caller.job};
  if (per.empty()) return {};
  return per == "user" ? account_name(Per::user, caller.user) : account_name(Per::group, caller.group);
}

void add_limits(Value& list, const Value& module, const Value* limits, const char* owner) {
  if (limits == nullptr) return;
  Value entry = Value::map({{"module", text_at(module, "id")}, {"of", owner}});
  for (const char* key : limit_keys) {
    if (const Value* limit = limits->find(key); limit != nullptr && limit->text != "unlimited") entry.add(key, *limit);
  }
  if (entry.items.size() > 2) list.items.push_back(std::move(entry));
}

}  // namespace

Result<ExplainParams> read_explain_params(const Value& params) {
  Warnings none;
  return Codec<ExplainParams>::read(params, none);
}

size_t governed_prefix_length(const MountName& mount, const std::string& resolved_mount_path, const std::string& path) {
  if (path == mount.text()) return path.size();
  return mount.kind == Kind::file && is_within(path, resolved_mount_path) ? resolved_mount_path.size() : 0;
}

Result<Value> explain(const Value& document, const ExplainParams& query) {
  const auto op = static_cast<Op>(WEIR_TRY(detail::read_choice(query.op, op_names)));
  const uint32_t user = WEIR_TRY(account(Per::user, query.user.value_or("")));
  const std::vector<uint32_t> groups =
      query.group ? std::vector{WEIR_TRY(account(Per::group, *query.group))} : groups_of(user);
  const Caller caller{user,          groups.front(), query.pid,    groups,        query.program,
                      query.program, query.job,      query.thread, query.context, query.account};
  const Plan plan = WEIR_TRY(plan_with_numbered_rules(document));
  const std::string_view path = query.path.starts_with('/') ? std::string_view{query.path} : std::string_view{};

  std::string parent = "default";
  std::string channel = parent;
  Value visited = Value::list();
  Value rules = Value::list();
  Value limits = Value::list();
  Value not_asked = Value::list();
  for (ModuleIndex at{0}; at != no_module;) {
    const PlannedModule& module = plan.modules.at(static_cast<size_t>(at));
    const Value& written = document.find("modules")->items.at(static_cast<size_t>(at));
    visited.items.emplace_back(module.id);
    at = module.next;
    if (module.type->hooks.role == Role::limits) {
      const Value* channels = written.find("channels");
      const Value* own = channels != nullptr ? channels->find(channel) : nullptr;
      add_limits(limits, written, own != nullptr || channels == nullptr ? own : channels->find(parent), "channel");
      add_limits(limits, written, &written, "stack");
    }
    if (module.type->hooks.role != Role::classifies) continue;
    if (!runs_unstarted(*module.type)) {
      not_asked.items.emplace_back(module.id);
      continue;
    }

    NoHost host;
    const ModuleMemory memory{.data = module.data.data()};
    Context context{host, memory};
    Request request{.kind = plan.mount.kind, .op = op, .size = query.size, .path = path, .caller = &caller};
    const Verdict verdict = module.type->hooks.submit(module.instance->object().data(), request, context);
    if (verdict.next != no_module) at = verdict.next;
    if (request.channel == default_channel) continue;
    const std::string& name = std::ranges::find(plan.channels, request.channel, &ChannelIds::value_type::second)->first;
    if (!name.starts_with(rule_prefix)) {
      parent = channel = name;
      continue;
    }
    const size_t number = std::stoul(name.substr(rule_prefix.size()));
    const Value& rule = written.find("rules")->items.at(number);
    rules.items.push_back(Value::map({{"module", module.id}, {"number", number + 1}, {"rule", rule}}));
    if (rule.find("channel") == nullptr && rule.find("per") == nullptr) continue;
    parent = rule.find("channel") != nullptr ? text_at(rule, "channel") : "default";
    const std::string value = made_name(rule, caller);
    channel = value.empty() ? parent : parent + '/' + value;
  }
  Value answer = Value::map(
      {{"mount", plan.mount.text()}, {"channel", channel}, {"modules", visited}, {"rules", rules}, {"limits", limits}});
  if (!not_asked.items.empty()) answer.add("not_asked", not_asked);
  return answer;
}

}  // namespace weir
