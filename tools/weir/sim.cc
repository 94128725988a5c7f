#include <cmath>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "controller/sim/exact.hpp"
#include "controller/sim/scripted.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/files.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

using controller::Metrics;
using controller::SetPolicy;
using controller::Workload;

struct Metric {
  const char* key;
  const char* title;
  double Metrics::*value;
};

constexpr std::array all_metrics{Metric{"utilization", "Utilization (higher is better)", &Metrics::utilization},
                                 Metric{"max_stretch", "Max stretch (lower is better)", &Metrics::max_stretch},
                                 Metric{"io_slowdown", "I/O slowdown (lower is better)", &Metrics::io_slowdown}};

using Results = std::vector<std::pair<std::string, Metrics>>;

/// A job that gets nothing done has an endless stretch, which JSON has only null for.
Value add_metrics(Value map, const Metrics& metrics) {
  for (const Metric& metric : all_metrics)
    map.add(metric.key, std::isfinite(metrics.*metric.value) ? metrics.*metric.value : Value{});
  return map;
}

std::string table_of(const Results& results) {
  Table table{1};
  table.add({"POLICY", "UTILIZATION", "MAX STRETCH", "I/O SLOWDOWN"});
  for (const auto& [name, metrics] : results) {
    table.add({name, fmt::format("{:.4f}", metrics.utilization), fmt::format("{:.4f}", metrics.max_stretch),
               fmt::format("{:.4f}", metrics.io_slowdown)});
  }
  return table.text();
}

Result<Metrics> mean_over_seeds(Workload workload, const SetPolicy& policy, uint64_t count) {
  Metrics mean;
  for (uint64_t run = 0; run < count; ++run, ++workload.seed) {
    const Metrics one = simulate(workload, WEIR_TRY(jobs_of(workload)), policy);
    for (const Metric& metric : all_metrics) mean.*metric.value += one.*metric.value / static_cast<double>(count);
  }
  return mean;
}

Result<int> run_model(const Arguments& arguments, const Workload& workload, std::span<const SetPolicy> policies) {
  if (!workload.demands.empty()) return bad_input({}, "scripted demands need a policy file: --policy FILE");
  const uint64_t seeds = WEIR_TRY(arguments.value_or<uint64_t>("--seeds", 1));
  if (seeds == 0 || seeds > 100'000) return bad_input({}, "--seeds runs from 1 to 100,000");
  Results results;
  Value list = Value::list();
  for (const SetPolicy& policy : policies) {
    results.emplace_back(policy.name,
                         WEIR_TRY(in_file(*arguments.value("FILE"), mean_over_seeds(workload, policy, seeds))));
    list.items.push_back(add_metrics(Value::map({{"policy", policy.name}}), results.back().second));
  }
  if (const auto file = arguments.value("--svg")) {
    std::vector<controller::BarChart> charts;
    for (const Metric& metric : all_metrics) {
      auto& bars = charts.emplace_back(controller::BarChart{metric.title}).bars;
      for (const auto& [name, metrics] : results) bars.emplace_back(name, metrics.*metric.value);
    }
    WEIR_TRY(write_text(*file, to_svg(charts)));
  }
  if (print_if_json(arguments, policies.size() == 1 ? list.items.front() : Value::map({{"policies", list}}))) return 0;
  print(table_of(results));
  return 0;
}

Result<int> run_controller(const Arguments& arguments, const Workload& workload, const std::string& policy_file) {
  const controller::Policies policies = WEIR_TRY(load_policies(policy_file));
  for (const controller::Share& share : policies.shares) {
    if (share.written_capacity.is_auto && !workload.device)
      return in_file<int>(policy_file,
                          bad_input(share.written_capacity.where, "`auto` needs a `device` in the workload"));
    if (!share.written_capacity.calibrates) continue;
    return in_file<int>(policy_file,
                        bad_input(share.written_capacity.where, "a simulation needs the capacity as a figure"));
  }
  for (const controller::Policy& policy : policies.policies) {
    if (policy.latency && !workload.device)
      return in_file<int>(policy_file, bad_input(policy.latency->where, "a latency needs a `device` in the workload"));
  }
  const controller::Outcome outcome = WEIR_TRY(in_file(*arguments.value("FILE"), simulate(workload, policies)));
  if (const auto file = arguments.value("--svg")) WEIR_TRY(write_text(*file, to_svg(outcome.timeline)));

  Table table{1};
  const auto add_row = [&](std::vector<std::string> cells) {
    if (!workload.device) cells.pop_back();
    table.add(std::move(cells));
  };
  add_row({"CHANNEL", "READ", "RATE WHILE ACTIVE", "FINISHED AT", "P99"});
  Value channels = Value::list();
  for (const auto& [name, bytes, seconds, finished_at, latencies] : outcome.channels) {
    const double rate = seconds > 0 ? bytes / seconds : 0;
    add_row({name, rounded_bytes(bytes), rounded_bytes(rate) + "/s",
             finished_at ? fmt::format("{:.2f} s", *finished_at) : "-",
             latencies.calls() > 0 ? controller::rounded_seconds(latencies.p99()) : "-"});
    channels.items.push_back(Value::map({{"name", name},
                                         {"bytes", std::llround(bytes)},
                                         {"rate", std::llround(rate)},
                                         {"finished_at", finished_at ? *finished_at : Value{}}}));
    if (latencies.calls() > 0) channels.items.back().add("p99_seconds", latencies.p99());
  }
  Value result = outcome.metrics ? add_metrics(Value::map(), *outcome.metrics) : Value::map();
  result.add("channels", channels);
  if (print_if_json(arguments, result)) return 0;
  print(outcome.metrics ? table_of({{*arguments.value("--policy"), *outcome.metrics}}) : table.text());
  return 0;
}

Result<int> simulate(const Arguments& arguments) {
  Workload workload = WEIR_TRY(load_workload(*arguments.value("FILE")));
  workload.seed = WEIR_TRY(arguments.value_or<uint64_t>("--seed", workload.seed));
  const std::string policy = arguments.value("--policy").value_or("all");
  if (policy == "all") return run_model(arguments, workload, controller::set_policies);
  std::vector<std::string> known;
  for (const SetPolicy& each : controller::set_policies) {
    if (known.emplace_back(each.name) == policy) return run_model(arguments, workload, {&each, 1});
  }
  const Result<std::string> file = find_policy_file(policy);
  if (!file)
    return bad_input({}, "--policy: no such policy or file: {}{}", in_quotes(policy), suggestion(policy, known));
  return run_controller(arguments, workload, *file);
}

const Registration registration{{
    .name = "sim",
    .summary = "Simulate a workload under a scheduling policy, or under a policy file",
    .example =
        "weir sim jobs.yaml --policy set-10 --json\nweir sim demands.yaml --policy policies.yaml --svg timeline.svg",
    .options =
        {{"--policy", "POLICY",
          "set-10, fair-share, exclusive-fcfs, set-fairshare, share-priority or a policy file; by default all five"},
         {"--seed", "N", "Instead of the file's"},
         {"--seeds", "N", "Print the means over so many seeds"},
         {"--svg", "FILE", "Draw the comparison, or the timeline"},
         json_option},
    .operands = {{"FILE", "A workload file"}},
    .run = simulate,
}};

}  // namespace
}  // namespace weir::cli
