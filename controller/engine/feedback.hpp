// The controller's closed loops: what each share really delivers, and the rates that hold each policy's latency.
#pragma once

#include <functional>

#include "controller/algorithms/capacity_estimator.hpp"
#include "controller/algorithms/latency_law.hpp"
#include "controller/engine/totals.hpp"

namespace weir::controller {

class Feedback {
 public:
  using Log = std::function<void(const std::string& message)>;

  /// How a policy's latency has held.
  struct Held {
    /// Older calls weigh less.
    Latencies recent;
    /// Nobody is left who could be slowed.
    bool is_exhausted = false;
    /// It has traffic, and none of its calls could be timed.
    bool is_unmeasured = false;
  };

  /// After a reload: forgets the shares and policies that have gone.
  void keep_for(const Policies& policies);
  /// Before set_targets: lowers limits in `roots`, which are the shares in order, and sets the marks of every flow.
  void apply(const Policies& policies, std::span<Tenant> roots, Instant now, const Log& log);

  [[nodiscard]] const CapacityEstimator& estimator(const Share& share) {
    return of_shares_[share.stack.value].estimator;
  }
  [[nodiscard]] const Held& held(const Policy& policy) { return of_policies_[policy.name.value].held; }

 private:
  using TotalsByPolicy = std::map<const Policy*, Totals>;

  struct OfShare {
    CapacityEstimator estimator;
    bool has_warned = false;
  };
  struct OfPolicy {
    /// By the share's stack. A law starts when the policy first makes a call there.
    std::map<std::string, LatencyLaw> laws;
    Held held;
    Instant last_call_at{};
    double unmeasured_seconds = 0;
    /// Until then it is timed, to tell whether it wants less than its minimum or cannot get it.
    Instant suspect_until{};
  };

  void review_policies(const TotalsByPolicy& totals, double seconds, Instant now);
  void follow_capacity(const Share& share, Tenant& root, const TotalsByPolicy& totals, double seconds, const Log& log);
  void mark_flows(const Share& share, Tenant& root, Instant now);
  /// The rate for all of the share that has no latency, which is `others`.
  double rate_of_others(const Share& share, Tenant& root, const Tenant& others, double seconds, Instant now);
  void hold_latencies(const Policies& policies, std::span<Tenant> roots, double seconds, Instant now);

  std::map<std::string, OfShare> of_shares_;
  std::map<std::string, OfPolicy> of_policies_;
  Instant applied_at_{};
};

}  // namespace weir::controller
