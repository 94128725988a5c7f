#include "controller/engine/allocation.hpp"

namespace weir::controller {
namespace {

/// The part of a capacity or limit that is spread over all its flows, so that an idle flow can show new demand.
constexpr double part_for_floors = 0.01;
/// Tenants with no minimum are guaranteed 5% of their level if that much is unreserved, and always 1%.
constexpr std::pair part_without_minimum{0.01, 0.05};
/// Where each new value of a `per` policy gets the policy's spare rate to itself, this many can start in one interval.
constexpr double new_channels_at_once = 16;

class ClaimBuilder {
 public:
  ClaimBuilder(Meter meter, Spare spare, Reserved reserved) : meter_{meter}, spare_{spare}, reserved_{reserved} {}

  [[nodiscard]] Claim claim_of(const Tenant& tenant, double floor = unbounded, double enclosing_limit = unbounded,
                               bool is_root = true) const {
    Claim claim{.min = tenant.min[meter_], .limit = tenant.limit[meter_], .weight = tenant.weight};
    if (claim.limit != unbounded) {
      double count = 0;
      tenant.each_member([&](const Tenant::Member& /*member*/) { ++count; });
      floor = std::min(floor, claim.limit * part_for_floors / std::max(1.0, count));
    }
    claim.parts.reserve(tenant.parts.size() + tenant.members.size());
    for (const Tenant& part : tenant.parts) {
      const double times = part.is_template ? weight_factor_of(part, tenant) : 1;
      claim.parts.push_back(claim_of(part, floor * times, std::min(enclosing_limit, claim.limit), false));
      claim.parts.back().weight *= times;
    }
    weigh(claim.parts, is_root ? claim.limit : claim.min);
    for (const Tenant::Member& member : tenant.members) claim.parts.push_back(claim_of(member, floor));
    if (claim.parts.empty()) claim.limit = 0;
    if (tenant.is_template && !std::ranges::all_of(tenant.members, &Tenant::Member::pools_newcomers)) {
      double demand = 0;
      for (const Claim& part : claim.parts) demand += part.demand;
      claim.limit = std::min(claim.limit, std::max(demand, enclosing_limit / new_channels_at_once));
    }
    return claim;
  }

 private:
  [[nodiscard]] Claim claim_of(const Tenant::Member& member, double floor) const {
    // An unlimited rate that was promised before a reload cannot be reserved out of a capacity.
    const double promised = member.flow->promised[meter_] == unbounded ? 0 : member.flow->promised[meter_];
    if (!member.is_responsive) return {.limit = 0, .held = promised};
    return {.limit = reserved_ == Reserved::all_nodes ? member.flow->target[meter_] : unbounded,
            .demand = std::max(member.flow->demand(meter_), floor == unbounded ? 0 : floor),
            .held = reserved_ == Reserved::all_nodes ? promised : 0};
  }

  /// Channels outlive their jobs. So that idle ones do not starve new ones, an idle template weighs as much as all.
  [[nodiscard]] double weight_factor_of(const Tenant& template_channel, const Tenant& policy) const {
    const auto is_idle = [&](const Tenant& tenant) {
      return std::ranges::all_of(tenant.members, [&](const auto& member) { return member.flow->demand(meter_) == 0; });
    };
    if (!is_idle(template_channel)) return 1;
    return std::max(1.0, static_cast<double>(std::ranges::count_if(policy.parts, is_idle) - 1));
  }

  /// Turns minimums into weights, and keeps claims with no minimum from starving.
  void weigh(std::vector<Claim>& parts, double whole) const {
    double total = 0;
    double least = unbounded;
    double count_without = 0;
    for (const Claim& part : parts) {
      total += part.min;
      if (part.min > 0) least = std::min(least, part.min);
      if (part.min == 0) ++count_without;
    }
    if (total == 0) return;
    const double kept =
        std::clamp(whole - total, whole * part_without_minimum.first, whole * part_without_minimum.second);
    for (Claim& part : parts) {
      if (spare_ == Spare::proportional) part.weight *= std::max(1.0, part.min / least);
      if (part.min == 0 && whole != unbounded) part.min = kept / count_without;
    }
  }

  Meter meter_;
  Spare spare_;
  Reserved reserved_;
};

/// A claim's parts are its tenant's parts, and then its members.
template <class Visit>
void each_pair(Tenant& tenant, const Claim& claim, const Visit& visit) {
  visit(tenant, claim);
  for (size_t index = 0; index < tenant.parts.size(); ++index)
    each_pair(tenant.parts[index], claim.parts[index], visit);
}

template <class Visit>
void allocate_shares(const Policies& policies, std::span<Tenant> roots, Meter meter, Reserved reserved,
                     const Visit& visit) {
  for (size_t share = 0; share < roots.size(); ++share) {
    Claim claim = ClaimBuilder{meter, policies.shares[share].spare, reserved}.claim_of(roots[share]);
    allocate(claim);
    each_pair(roots[share], claim, visit);
  }
}

/// The minimum and limit of a policy on several shares hold for all of them together. They are split among the shares
/// by max-min fairness, over what the policy could use in each.
void split_across_shares(const Policies& policies, std::span<Tenant> roots, Meter meter, Reserved reserved) {
  std::map<const Policy*, std::pair<Claim, std::vector<Tenant*>>> spanning;
  allocate_shares(policies, roots, meter, reserved, [&](Tenant& tenant, const Claim& claim) {
    if (tenant.policy == nullptr || tenant.policy->shares.size() == 1) return;
    auto& [whole, tenants] = spanning[tenant.policy];
    whole.parts.push_back({.demand = claim.needed, .held = claim.held});
    tenants.push_back(&tenant);
  });
  for (auto& [policy, entry] : spanning) {
    auto& [whole, tenants] = entry;
    whole.limit = policy->limit[meter];
    allocate(whole);
    for (size_t index = 0; index < tenants.size(); ++index) tenants[index]->limit[meter] = whole.parts[index].given;
    whole.limit = policy->min[meter];
    for (Claim& part : whole.parts) part.held = 0;
    allocate(whole);
    for (size_t index = 0; index < tenants.size(); ++index) tenants[index]->min[meter] = whole.parts[index].given;
  }
}

bool is_limited(std::span<Tenant> roots, Meter meter) {
  bool is_limited = false;
  for (Tenant& root : roots) {
    root.each_tenant([&](const Tenant& tenant) { is_limited = is_limited || tenant.limit[meter] != unbounded; });
  }
  return is_limited;
}

}  // namespace

void set_targets(const Policies& policies, std::span<Tenant> roots, Reserved reserved) {
  const bool spans =
      std::ranges::any_of(policies.policies, [](const Policy& policy) { return policy.shares.size() > 1; });
  for (const Meter meter : all_meters) {
    if (!is_limited(roots, meter)) {
      for (const Tenant& root : roots) {
        root.each_member([&](const Tenant::Member& member) { member.flow->target[meter] = unbounded; });
      }
      continue;
    }
    if (spans && reserved == Reserved::unresponsive_nodes) split_across_shares(policies, roots, meter, reserved);
    allocate_shares(policies, roots, meter, reserved, [&](Tenant& tenant, const Claim& claim) {
      for (size_t index = tenant.parts.size(); const Tenant::Member& member : tenant.members) {
        double& target = member.flow->target[meter];
        const double given = claim.parts[index++].given;
        target = reserved == Reserved::all_nodes ? std::min(target, given) : given;
      }
    });
  }
}

}  // namespace weir::controller
