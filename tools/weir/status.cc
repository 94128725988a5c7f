#include <cmath>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "controller/policy/amounts.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/cluster_options.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

std::string figure(const Value& meter, const char* key, const char* if_unbounded) {
  if (field_of(meter, key).is_null()) return if_unbounded;
  const double amount = number_at(meter, key);
  if (meter.key != "iops" && meter.key != "meta") return rounded_bytes(amount) + "/s";
  return Value{amount < 100 ? std::round(amount * 10) / 10 : std::round(amount)}.text + "/s";
}

std::string shares_table(const Value& status) {
  Table table{4};
  table.add({"SHARE", "STACK", "ALGORITHM", "METER", "NODES", "CAPACITY", "USED"});
  for (const Value& share : items_at(status, "shares")) {
    for (const Value& meter : items_at(share, "meters")) {
      table.add({text_at(share, "name"), text_at(share, "stack"), text_at(share, "algorithm"), meter.key,
                 text_at(share, "nodes"), figure(meter, "capacity", flag_at(share, "auto") ? "auto" : "-"),
                 figure(meter, "used", "-")});
    }
  }
  return table.text();
}

std::string policies_table(const Value& status) {
  Table table{3};
  table.add({"POLICY", "STATE", "METER", "MIN", "LIMIT", "DEMAND", "ALLOCATED", "USED"});
  for (const Value& policy : items_at(status, "policies")) {
    const char* state = flag_at(policy, "matched") ? "met" : "matches nothing yet";
    if (!flag_at(policy, "met")) state = "NOT MET";
    for (const Value& meter : items_at(policy, "meters")) {
      table.add({text_at(policy, "name"), state, meter.key,
                 number_at(meter, "min") > 0 ? figure(meter, "min", "") : "-", figure(meter, "limit", "-"),
                 figure(meter, "demand", "more"), figure(meter, "allocated", "unlimited"), figure(meter, "used", "-")});
    }
  }
  return items_at(status, "policies").empty() ? "" : '\n' + table.text();
}

std::string latencies_table(const Value& status) {
  Table table{1};
  table.add({"POLICY", "LATENCY", "P99"});
  bool has_any = false;
  for (const Value& policy : items_at(status, "policies")) {
    const Value& latency = field_of(policy, "latency");
    if (latency.is_null()) continue;
    const double p99 = number_at(latency, "p99_seconds");
    table.add({text_at(policy, "name"), controller::rounded_seconds(number_at(latency, "target_seconds")),
               p99 > 0 ? controller::rounded_seconds(p99) : "-"});
    has_any = true;
  }
  return has_any ? '\n' + table.text() : "";
}

std::string explanations(const Value& status) {
  std::string text;
  for (const Value& share : items_at(status, "shares")) {
    if (share.find("delivered") == nullptr) continue;
    text += fmt::format("{}: the storage delivers about {}/s{}\n", printable(text_at(share, "name")),
                        rounded_bytes(number_at(share, "delivered")),
                        flag_at(share, "auto") ? "" : ", less than its capacity, so that is what is divided");
  }
  for (const Value& policy : items_at(status, "policies")) {
    if (policy.find("reason") == nullptr) continue;
    text +=
        fmt::format("{} is not met: {}\n", printable(text_at(policy, "name")), printable(text_at(policy, "reason")));
  }
  return text.empty() ? "" : '\n' + text;
}

std::string jobs_table(const Value& status) {
  Table table{2};
  table.add({"JOB", "STATE", "PHASES", "PERIOD", "SET"});
  bool has_any = false;
  for (const Value& share : items_at(status, "shares")) {
    for (const Value& job : items_at(share, "jobs")) {
      const bool is_known = !field_of(job, "set").is_null();
      table.add({text_at(job, "channel"), text_at(job, "state"), text_at(job, "phases"),
                 is_known ? text_at(job, "period_seconds") + " s" : "-", is_known ? text_at(job, "set") : "-"});
      has_any = true;
    }
  }
  return has_any ? '\n' + table.text() : "";
}

Result<int> show_status(const Arguments& arguments) {
  const Value status = WEIR_TRY(call_controller(arguments, "status"));
  if (print_if_json(arguments, status)) return 0;
  if (text_at(status, "role") != "leader") {
    const std::string& leader = text_at(status, "leader");
    print(fmt::format("This controller is a standby; {}.\n",
                      leader.empty() ? "none leads" : fmt::format("the leader is at {}", printable(leader))));
  } else {
    print(shares_table(status) + policies_table(status) + latencies_table(status) + jobs_table(status) +
          explanations(status));
    for (const Value& problem : items_at(status, "problems")) {
      const std::string& node = text_at(problem, "node");
      const std::string place = (node.empty() ? "" : node + ": ") + text_at(problem, "stack");
      print(fmt::format("{}: {}\n", printable(place), printable(text_at(problem, "problem"))));
    }
  }
  return 0;
}

const Registration registration{{
    .name = "status",
    .summary = "Show each policy's promise, demand and allocation, and whether it is met",
    .example = "weir status",
    .options = {json_option},
    .operands = {run_operand},
    .run = show_status,
}};

}  // namespace
}  // namespace weir::cli
