#include <cmath>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "controller/engine/fields.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/cluster_options.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

using controller::number_in;

std::string figure(const Value& meter, const char* key, const char* if_unbounded) {
  if (member(meter, key).is_null()) return if_unbounded;
  const double amount = number_in(meter, key);
  if (meter.key != "iops" && meter.key != "meta") return rounded_bytes(amount) + "/s";
  return Value{amount < 100 ? std::round(amount * 10) / 10 : std::round(amount)}.text + "/s";
}

std::string shares_table(const Value& status) {
  Table table{4};
  table.add({"SHARE", "STACK", "ALGORITHM", "METER", "NODES", "CAPACITY", "USED"});
  for (const Value& share : member(status, "shares").items) {
    for (const Value& meter : member(share, "meters").items) {
      table.add({member(share, "name").text, member(share, "stack").text, member(share, "algorithm").text, meter.key,
                 member(share, "nodes").text, figure(meter, "capacity", "-"), figure(meter, "used", "-")});
    }
  }
  return table.text();
}

std::string policies_table(const Value& status) {
  Table table{3};
  table.add({"POLICY", "STATE", "METER", "MIN", "LIMIT", "DEMAND", "ALLOCATED", "USED"});
  for (const Value& policy : member(status, "policies").items) {
    const char* state = member(policy, "matched").text == "true" ? "met" : "matches nothing yet";
    if (member(policy, "met").text != "true") state = "NOT MET";
    for (const Value& meter : member(policy, "meters").items) {
      table.add({member(policy, "name").text, state, meter.key,
                 number_in(meter, "min") > 0 ? figure(meter, "min", "") : "-", figure(meter, "limit", "-"),
                 figure(meter, "demand", "more"), figure(meter, "allocated", "unlimited"), figure(meter, "used", "-")});
    }
  }
  return member(status, "policies").items.empty() ? "" : '\n' + table.text();
}

std::string jobs_table(const Value& status) {
  Table table{2};
  table.add({"JOB", "STATE", "PHASES", "PERIOD", "SET"});
  bool has_any = false;
  for (const Value& share : member(status, "shares").items) {
    for (const Value& job : member(share, "jobs").items) {
      const bool is_known = !member(job, "set").is_null();
      table.add({member(job, "channel").text, member(job, "state").text, member(job, "phases").text,
                 is_known ? member(job, "period_seconds").text + " s" : "-", is_known ? member(job, "set").text : "-"});
      has_any = true;
    }
  }
  return has_any ? '\n' + table.text() : "";
}

Result<int> show_status(const Arguments& arguments) {
  const Value status = WEIR_TRY(call_controller(arguments, "status"));
  if (arguments.has("--json")) {
    print_json(status);
  } else if (member(status, "role").text != "leader") {
    const std::string& leader = member(status, "leader").text;
    print("This controller is a standby; " + (leader.empty() ? "none leads" : "the leader is at " + printable(leader)) +
          ".\n");
  } else {
    print(shares_table(status) + policies_table(status) + jobs_table(status));
    for (const Value& problem : member(status, "problems").items) {
      const std::string& node = member(problem, "node").text;
      print(printable((node.empty() ? "" : node + ": ") + member(problem, "stack").text + ": " +
                      member(problem, "problem").text) +
            '\n');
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
