#include "controller/engine/totals.hpp"

namespace weir::controller {

void Totals::add(const Flow& flow, bool is_responsive) {
  has_traffic = has_traffic || flow.has_been_active();
  for (const Meter meter : all_meters) allocated[meter] += flow.promised[meter];
  if (!is_responsive) return;
  for (const Meter meter : all_meters) {
    used[meter] += flow.used()[meter];
    smoothly_used[meter] += flow.smoothly_used()[meter];
    demand[meter] += flow.demand(meter);
  }
  latencies.add(flow.latencies());
  calls_in_service += flow.calls_in_service();
  stalled_seconds = std::max(stalled_seconds, flow.stalled_seconds());
}

void Totals::add(const Tenant& tenant) {
  tenant.each_member([&](const Tenant::Member& member) { add(*member.flow, member.is_responsive); });
}

std::map<const Policy*, Totals> totals_by_policy(std::span<Tenant> roots) {
  std::map<const Policy*, Totals> totals;
  for (Tenant& root : roots) {
    root.each_tenant([&](const Tenant& tenant) {
      if (tenant.policy != nullptr) totals[tenant.policy].add(tenant);
    });
  }
  return totals;
}

}  // namespace weir::controller
