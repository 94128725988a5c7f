#include "controller/engine/feedback.hpp"

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "controller/engine/allocation.hpp"

namespace weir::controller {
namespace {

constexpr Duration suspicion_time = 5s;
/// A policy that has made no call for this long holds nobody back, and has no p99.
constexpr Duration time_until_idle = 5s;
/// In `weir status`, a call's weight falls by a factor of e in this time.
constexpr double memory_seconds = 5;
/// The policy's own calls are measured, so it needs less of a margin than a probe does.
constexpr double slow_part = 0.5;
/// Channels with less than this part of the traffic do not count as contending.
constexpr double least_contender = 0.02;

bool has_latency(const Tenant& tenant) { return tenant.policy != nullptr && tenant.policy->latency; }

bool is_under_minimum(const Policy& policy, const Totals& totals) {
  return std::ranges::any_of(all_meters, [&](Meter meter) { return totals.used[meter] < policy.min[meter]; });
}

template <class Mark>
void mark(const Tenant& tenant, const Mark& change) {
  tenant.each_member([&](const Tenant::Member& member) { change(member.flow->marks); });
}

/// Only bytes are slowed, so a minimum of calls, or of one direction, counts as the bytes that go with it.
double bytes_for_minimums(const Tenant& tenant, const Totals& totals) {
  double bytes = 0;
  for (const Meter meter : all_meters) {
    const double used = totals.smoothly_used[meter];
    if (used > 0 && meter != metadata_calls)
      bytes = std::max(bytes, tenant.min[meter] * totals.smoothly_used[all_bytes] / used);
  }
  return std::max(bytes, tenant.min[all_bytes]);
}

/// Takes out the parts that have a latency. Returns the sum of their minimums.
double remove_protected(Tenant& tenant) {
  double removed = 0;
  for (Tenant& part : tenant.parts) removed += has_latency(part) ? part.min[all_bytes] : remove_protected(part);
  std::erase_if(tenant.parts, has_latency);
  tenant.min[all_bytes] = std::max(0.0, tenant.min[all_bytes] - removed);
  if (tenant.min != Amounts{}) {
    Totals totals;
    totals.add(tenant);
    tenant.min[all_bytes] = bytes_for_minimums(tenant, totals);
  }
  return removed;
}

/// Limits each channel that has no latency to the targets that its flows have now.
void keep_to_targets(Tenant& tenant) {
  if (has_latency(tenant)) return;
  std::ranges::for_each(tenant.parts, keep_to_targets);
  if (tenant.members.empty()) return;
  double targets = 0;
  for (const Tenant::Member& member : tenant.members) targets += member.flow->target[all_bytes];
  tenant.limit[all_bytes] = std::min(tenant.limit[all_bytes], targets);
}

}  // namespace

void Feedback::keep_for(const Policies& policies) {
  std::erase_if(of_shares_, [&](const auto& entry) {
    return std::ranges::none_of(policies.shares, [&](const Share& share) { return share.stack.value == entry.first; });
  });
  std::map<std::string, OfPolicy> kept;
  for (const Policy& policy : policies.policies) kept.insert(of_policies_.extract(policy.name.value));
  of_policies_ = std::move(kept);
}

void Feedback::apply(const Policies& policies, std::span<Tenant> roots, Instant now, const Log& log) {
  const double seconds = in_seconds(std::min(now - std::exchange(applied_at_, now), 2 * policies.interval));
  if (seconds <= 0) return;
  const TotalsByPolicy totals = totals_by_policy(roots);
  review_policies(totals, seconds, now);
  for (size_t index = 0; const Share& share : policies.shares) {
    Tenant& root = roots[index++];
    follow_capacity(share, root, totals, seconds, log);
    mark_flows(share, root, now);
  }
  if (std::ranges::any_of(policies.policies, [](const Policy& policy) { return policy.latency.has_value(); }))
    hold_latencies(policies, roots, seconds, now);
}

void Feedback::review_policies(const TotalsByPolicy& totals, double seconds, Instant now) {
  for (const auto& [policy, own] : totals) {
    OfPolicy& state = of_policies_[policy->name.value];
    const bool is_active = own.used != Amounts{};
    if (is_active && !own.is_held_back() && is_under_minimum(*policy, own)) state.suspect_until = now + suspicion_time;
    if (!policy->latency) continue;
    state.held.recent.scale(std::exp(-seconds / memory_seconds));
    state.held.recent.add(own.latencies);
    if (own.latencies.calls() > 0) state.last_call_at = now;
    if (now - state.last_call_at > time_until_idle) state.held.recent = {};
    state.unmeasured_seconds = state.held.recent.calls() > 0 ? 0 : state.unmeasured_seconds + (is_active ? seconds : 0);
    state.held.is_unmeasured = is_active && state.unmeasured_seconds > 1;
    state.held.is_exhausted = true;
  }
}

void Feedback::follow_capacity(const Share& share, Tenant& root, const TotalsByPolicy& totals, double seconds,
                               const Log& log) {
  if (share.algorithm != Algorithm::max_min ||
      (share.capacity[all_bytes] == unbounded && !share.written_capacity.is_auto)) {
    of_shares_.erase(share.stack.value);
    return;
  }
  Totals all;
  all.add(root);
  CapacityEstimator::Observation seen{
      .seconds = seconds, .delivered = all.used[all_bytes], .lent = all.used[all_bytes]};
  size_t contenders = 0;
  root.each_tenant([&](const Tenant& tenant) {
    if (!tenant.members.empty()) {
      Totals channel;
      channel.add(tenant);
      if (channel.used[all_bytes] < least_contender * seen.delivered) return;
      contenders += channel.waits_on_device() ? 1 : 0;
      seen.held_back = channel.is_held_back() ? 1 : seen.held_back;
    } else if (tenant.policy != nullptr) {
      const Totals& own = totals.at(tenant.policy);
      const bool is_starved = own.waits_on_device() && is_under_minimum(*tenant.policy, own);
      if (is_starved) seen.starved = 1;
      if (is_starved) seen.to_starved += own.used[all_bytes];
      if (tenant.policy->children.empty()) seen.lent -= std::min(own.used[all_bytes], bytes_for_minimums(tenant, own));
    }
  });
  seen.contended = contenders > 1 && seen.held_back == 0 ? 1 : 0;
  OfShare& state = of_shares_[share.stack.value];
  root.limit[all_bytes] = state.estimator.step(share.capacity[all_bytes], seen);
  if (state.estimator.delivered() < share.capacity[all_bytes] / 2 && !share.written_capacity.is_auto &&
      !std::exchange(state.has_warned, true)) {
    log(fmt::format("warning: {} has a capacity of {}/s, but delivers about {}/s; minimums are kept out of that",
                    in_quotes(share.name.value), rounded_bytes(share.capacity[all_bytes]),
                    rounded_bytes(state.estimator.delivered())));
  }
}

void Feedback::mark_flows(const Share& share, Tenant& root, Instant now) {
  // Unpaced, buffered writes would reach the device at a rate of the kernel's choosing.
  const bool is_short = estimator(share).estimate() != unbounded;
  mark(root, [&](Flow::Marks& marks) {
    marks = {.is_timed = is_short || share.written_capacity.is_auto, .writes_back = is_short};
  });
  root.each_tenant([&](const Tenant& tenant) {
    if (tenant.policy == nullptr) return;
    if (has_latency(tenant) || now < of_policies_[tenant.name].suspect_until)
      mark(tenant, [](Flow::Marks& marks) { marks = {.is_timed = true}; });
  });
}

double Feedback::rate_of_others(const Share& share, Tenant& root, const Tenant& others, double seconds, Instant now) {
  double floor = share.floor ? share.floor->value.per_second : usual_floor.per_second;
  for (const Tenant& part : others.parts) {
    Totals own;
    own.add(part);
    floor += std::min(part.min[all_bytes], own.demand[all_bytes]);
  }
  Totals of_others;
  of_others.add(others);
  const double used = of_others.used[all_bytes];

  double rate = unbounded;
  double shortest = unbounded;
  root.each_tenant([&](const Tenant& tenant) {
    if (!has_latency(tenant)) return;
    const double target = in_seconds(tenant.policy->latency->value);
    shortest = std::min(shortest, target);
    OfPolicy& state = of_policies_[tenant.name];
    Totals own;
    own.add(tenant);
    if (own.latencies.calls() > 0) state.laws.try_emplace(share.stack.value, used / 2);
    const auto law = state.laws.find(share.stack.value);
    if (law == state.laws.end() || now - state.last_call_at > time_until_idle) return;
    rate = std::min(rate, law->second.step({target, floor, slow_part}, seconds, own.latencies, used));
    state.held.is_exhausted = state.held.is_exhausted && law->second.seconds_at_floor() > 1;
  });
  if (shortest == unbounded) return rate;
  mark(others, [&](Flow::Marks& marks) {
    marks.writes_back = true;
    marks.burst_seconds = burst_seconds_for(shortest);
  });
  return rate;
}

/// The rate of those with no latency is first divided among them alone, and then limits them in the whole share.
void Feedback::hold_latencies(const Policies& policies, std::span<Tenant> roots, double seconds, Instant now) {
  std::vector<Tenant> others{roots.begin(), roots.end()};
  std::vector<size_t> slowed;
  for (size_t share = 0; share < roots.size(); ++share) {
    remove_protected(others[share]);
    const double rate = rate_of_others(policies.shares[share], roots[share], others[share], seconds, now);
    if (rate >= others[share].limit[all_bytes]) continue;
    others[share].limit[all_bytes] = rate;
    slowed.push_back(share);
  }
  if (!slowed.empty()) set_targets(policies, others, Reserved::unresponsive_nodes);
  for (const size_t share : slowed) keep_to_targets(roots[share]);
}

}  // namespace weir::controller
