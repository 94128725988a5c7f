// What the flows of a policy or a share do together.
#pragma once

#include "controller/engine/tenants.hpp"

namespace weir::controller {

struct Totals {
  /// In the last interval, and over about a second.
  Amounts used{};
  Amounts smoothly_used{};
  Amounts demand{};
  Amounts allocated{};
  /// Of the timed flows.
  Latencies latencies;
  double calls_in_service = 0;
  /// The longest of any flow.
  double stalled_seconds = 0;
  bool has_traffic = false;

  void add(const Flow& flow, bool is_responsive);
  void add(const Tenant& tenant);

  [[nodiscard]] bool waits_on_device() const { return controller::waits_on_device(calls_in_service); }
  [[nodiscard]] bool is_held_back() const { return std::ranges::count(demand, unbounded) > 0; }
};

/// Over all shares.
std::map<const Policy*, Totals> totals_by_policy(std::span<Tenant> roots);

}  // namespace weir::controller
