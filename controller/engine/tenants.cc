#include "controller/engine/tenants.hpp"

namespace weir::controller {
namespace {

/// Strict priority would starve, so in the spare capacity a step of priority is a large weight.
constexpr std::array priority_weights{16.0, 1.0, 1.0 / 16};

using Channels = std::map<std::string_view, std::vector<Tenant::Member>>;

/// Takes the channel `name` out of `channels`, with those that were made from it. Each becomes a part.
void take_channels(Channels& channels, const std::string& name, const Amounts& limit_each, Tenant& tenant) {
  const auto take = [&](Channels::iterator entry) {
    tenant.parts.push_back(
        {.name = std::string{entry->first}, .limit = limit_each, .members = std::move(entry->second)});
    return channels.erase(entry);
  };
  if (const auto own = channels.find(name); own != channels.end()) {
    take(own);
    tenant.parts.back().is_template = tenant.policy != nullptr && tenant.policy->per.has_value();
  }
  const std::string prefix = name + '/';
  for (auto made = channels.lower_bound(prefix); made != channels.end() && made->first.starts_with(prefix);) {
    made = take(made);
  }
}

Tenant tenant_of(const Policies& policies, const Policy& policy, size_t share, Channels& channels) {
  Tenant tenant{.name = policy.name.value,
                .policy = &policy,
                .min = policy.min,
                .limit = policy.limit,
                .weight = policy.weight.value * priority_weights[size_t(policy.priority.value_or(Priority::normal))]};
  for (const size_t child : policy.children) {
    const Policy& inner = policies.policies[child];
    if (inner.is_in(share)) tenant.parts.push_back(tenant_of(policies, inner, share, channels));
  }
  take_channels(channels, tenant.name, policy.limit_each, tenant);
  return tenant;
}

}  // namespace

bool Tenant::is_active() const {
  bool is_active = false;
  each_member(
      [&](const Member& member) { is_active = is_active || (member.is_responsive && member.flow->is_active()); });
  return is_active;
}

Tenant group_flows(const Policies& policies, size_t share, std::span<Stage* const> stages) {
  Channels channels;
  for (Stage* stage : stages) {
    for (auto& [name, flow] : stage->flows) {
      channels[name].push_back({&flow, stage->is_responsive && !flow.is_retired, stage->pools_newcomers()});
    }
  }
  Tenant root{.name = policies.shares[share].name.value, .limit = policies.shares[share].capacity};
  for (const Policy& policy : policies.policies) {
    if (!policy.parent && policy.is_in(share)) root.parts.push_back(tenant_of(policies, policy, share, channels));
  }
  while (!channels.empty()) {
    const std::string_view first = channels.begin()->first;
    Tenant& unnamed = root.parts.emplace_back(Tenant{.name = std::string{first.substr(0, first.find('/'))}});
    take_channels(channels, unnamed.name, no_limits, unnamed);
  }
  return root;
}

}  // namespace weir::controller
