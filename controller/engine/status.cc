// The controller's status, as `weir status` shows it.

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "controller/engine/controller.hpp"
#include "controller/engine/totals.hpp"

namespace weir::controller {
namespace {

/// Use is measured, and so is never exactly the rate.
constexpr double tolerance = 0.1;

/// Null stands for no bound.
Value figure(double amount) { return amount == unbounded ? Value{} : Value{std::round(amount * 1000) / 1000}; }

/// Always has the meter of all bytes, and any other meter that has a minimum or a limit.
Value meters_of(const Totals& totals, const Amounts& min, const Amounts& limit, const char* limit_name) {
  Value meters = Value::map();
  for (const Meter meter : all_meters) {
    if (meter != all_bytes && min[meter] == 0 && limit[meter] == unbounded) continue;
    meters.add(meter_names[meter], Value::map({{"min", min[meter]},
                                               {limit_name, figure(limit[meter])},
                                               {"demand", figure(totals.demand[meter])},
                                               {"allocated", figure(totals.allocated[meter])},
                                               {"used", figure(totals.smoothly_used[meter])}}));
  }
  return meters;
}

std::string text_of(Meter meter, double amount) {
  return counts_calls(meter) ? fmt::format("{:.0f}/s ({})", amount, meter_names[meter]) : rounded_bytes(amount) + "/s";
}

std::string stall_text(const Totals& totals) {
  return fmt::format("waits on the storage, where a call has hung for {}", rounded_seconds(totals.stalled_seconds));
}

/// Empty if the minimum and the limit are kept.
std::string why_rates_are_unmet(const Policy& policy, const Totals& totals) {
  for (const Meter meter : all_meters) {
    const double used = totals.smoothly_used[meter];
    const double min = policy.min[meter];
    const auto gets = [&] {
      return fmt::format("it gets {} of its minimum of {}", text_of(meter, used), text_of(meter, min));
    };
    if (totals.stalled_seconds > 0 && used < min * (1 - tolerance)) return gets() + ", and " + stall_text(totals);
    if (totals.waits_on_device() && used < min * (1 - tolerance)) return gets() + ", and waits on the storage";
    const bool is_held_back = totals.demand[meter] == unbounded;
    const double had = is_held_back ? std::min(used, totals.allocated[meter]) : totals.allocated[meter];
    if (had < std::min(min, totals.demand[meter]) * (1 - tolerance)) {
      return fmt::format("{}, and is allowed {}", gets(), text_of(meter, totals.allocated[meter]));
    }
    if (used > policy.limit[meter] * (1 + tolerance) && totals.allocated[meter] != 0) {
      return fmt::format("it uses {}, over its limit of {}", text_of(meter, used), text_of(meter, policy.limit[meter]));
    }
  }
  return {};
}

std::string why_latency_is_unmet(const Policy& policy, const Totals& totals, const Feedback::Held& held) {
  if (totals.stalled_seconds > in_seconds(policy.latency->value)) return "it " + stall_text(totals);
  if (held.is_unmeasured) return "its calls cannot be timed, as with asynchronous I/O";
  if (held.recent.p99() <= in_seconds(policy.latency->value)) return {};
  return fmt::format("its p99 is {}, over its latency of {}{}", rounded_seconds(held.recent.p99()),
                     weir::to_text(policy.latency->value),
                     held.is_exhausted ? ", although all others are at their minimums or the floor" : "");
}

Value jobs_of(const IoSets& sets) {
  Value jobs = Value::list();
  for (const auto& [name, job] : sets.jobs()) {
    if (job.phase_count == 0) continue;
    const std::optional<double> period = job.period();
    const bool waits = job.wants_turn() && period && !job.holds_since;
    jobs.items.push_back(Value::map({{"channel", name},
                                     {"state", waits ? "waiting" : (job.wants_turn() ? "io" : "computing")},
                                     {"phases", job.phase_count},
                                     {"period_seconds", figure(period.value_or(unbounded))},
                                     {"set", period ? Value{set_of(*period)} : Value{}}}));
  }
  return jobs;
}

}  // namespace

Value Controller::status() {
  Value problems = Value::list();
  std::vector<size_t> node_counts(policies_.shares.size());
  std::vector<bool> has_problem(policies_.shares.size());
  std::vector<std::string> refusals;
  for (const Node& node : nodes_) {
    for (const auto& [stack, stage] : node.stages) {
      const size_t share = share_of_stack_.at(stack);
      std::vector<std::string> own = stage.problems();
      refusals.insert(refusals.end(), own.begin(), own.end());
      if (!stage.refusal.empty()) own.push_back(fmt::format("refused: {}", stage.refusal));
      if (own.empty() && !stage.is_responsive && stage.has_been_observed()) own.emplace_back("it does not answer");
      has_problem[share] = has_problem[share] || !stage.can_enforce() || !stage.refusal.empty();
      node_counts[share] += stage.is_responsive && stage.refusal.empty() ? 1 : 0;
      for (const std::string& problem : own) {
        problems.items.push_back(Value::map({{"node", node.name}, {"stack", stack}, {"problem", problem}}));
      }
    }
  }

  for (size_t index = 0; const Share& share : policies_.shares) {
    if (std::ranges::none_of(nodes_, [&](const Node& node) { return node.stages.contains(share.stack.value); })) {
      has_problem[index] = true;
      problems.items.push_back(Value::map(
          {{"node", ""}, {"stack", share.stack.value}, {"problem", "no node mounts a stack of exactly this name"}}));
    }
    ++index;
  }

  std::vector<Tenant> roots = group_all_flows();
  std::map<const Policy*, Totals> of_policy = totals_by_policy(roots);
  Value shares = Value::list();
  for (size_t index = 0; index < roots.size(); ++index) {
    const Share& share = policies_.shares[index];
    Totals totals;
    totals.add(roots[index]);
    Value& entry =
        shares.items.emplace_back(Value::map({{"name", share.name.value},
                                              {"stack", share.stack.value},
                                              {"algorithm", Codec<Algorithm>::write(share.algorithm)},
                                              {"nodes", node_counts[index]},
                                              {"meters", meters_of(totals, {}, share.capacity, "capacity")}}));
    if (share.written_capacity.is_auto) entry.add("auto", true);
    if (const double delivered = feedback_.estimator(share).delivered(); delivered != unbounded)
      entry.add("delivered", std::round(delivered));
    if (share.algorithm == Algorithm::io_sets) entry.add("jobs", jobs_of(io_sets_[share.stack.value]));
  }

  Value policies = Value::list();
  for (const Policy& policy : policies_.policies) {
    const Totals& totals = of_policy[&policy];
    const auto is_about_it = [&](const std::string& text) {
      return text.starts_with(fmt::format("the policy {}", in_quotes(policy.name.value)));
    };
    const bool is_enforced = std::ranges::none_of(policy.shares, [&](size_t share) { return has_problem[share]; }) &&
                             std::ranges::none_of(refusals, is_about_it);
    const Feedback::Held& held = feedback_.held(policy);
    std::string reason = is_enforced ? why_rates_are_unmet(policy, totals) : "a stack cannot enforce it";
    if (reason.empty() && policy.latency) reason = why_latency_is_unmet(policy, totals, held);
    Value& entry =
        policies.items.emplace_back(Value::map({{"name", policy.name.value},
                                                {"matched", totals.has_traffic},
                                                {"met", reason.empty()},
                                                {"meters", meters_of(totals, policy.min, policy.limit, "limit")}}));
    if (!reason.empty()) entry.add("reason", reason);
    if (policy.latency) {
      entry.add("latency", Value::map({{"target_seconds", in_seconds(policy.latency->value)},
                                       {"p99_seconds", held.recent.calls() > 0 ? Value{held.recent.p99()} : Value{}}}));
    }
  }
  return Value::map({{"term", settings_.term},
                     {"nodes", std::ranges::count_if(nodes_, [](const Node& node) { return bool{node.send}; })},
                     {"rounds", round_count_},
                     {"round_seconds", in_seconds(round_took_)},
                     {"shares", shares},
                     {"policies", policies},
                     {"problems", problems}});
}

}  // namespace weir::controller
