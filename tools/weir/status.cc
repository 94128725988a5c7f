#include <fmt/core.h>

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
  if (field_of(meter, key).is_null()) return if_unbounded;
  const double amount = number_in(meter, key);
  if (meter.key != "iops" && meter.key != "meta") return rounded_bytes(amount) + "/s";
  return Value{amount < 100 ? std::round(amount * 10) / 10 : std::round(amount)}.text + "/s";
}

std::string shares_table(const Value& status) {
  Table table{4};
  table.add({"SHARE", "STACK", "ALGORITHM", "METER", "NODES", "CAPACITY", "USED"});
  for (const Value& share : field_of(status, "shares").items) {
    for (const Value& meter : field_of(share, "meters").items) {
      table.add({field_of(share, "name").text, field_of(share, "stack").text, field_of(share, "algorithm").text,
                 meter.key, field_of(share, "nodes").text, figure(meter, "capacity", "-"), figure(meter, "used", "-")});
    }
  }
  return table.text();
}

std::string policies_table(const Value& status) {
  Table table{3};
  table.add({"POLICY", "STATE", "METER", "MIN", "LIMIT", "DEMAND", "ALLOCATED", "USED"});
  for (const Value& policy : field_of(status, "policies").items) {
    const char* state = field_of(policy, "matched").text == "true" ? "met" : "matches nothing yet";
    if (field_of(policy, "met").text != "true") state = "NOT MET";
    for (const Value& meter : field_of(policy, "meters").items) {
      table.add({field_of(policy, "name").text, state, meter.key,
                 number_in(meter, "min") > 0 ? figure(meter, "min", "") : "-", figure(meter, "limit", "-"),
                 figure(meter, "demand", "more"), figure(meter, "allocated", "unlimited"), figure(meter, "used", "-")});
    }
  }
  return field_of(status, "policies").items.empty() ? "" : '\n' + table.text();
}

std::string jobs_table(const Value& status) {
  Table table{2};
  table.add({"JOB", "STATE", "PHASES", "PERIOD", "SET"});
  bool has_any = false;
  for (const Value& share : field_of(status, "shares").items) {
    for (const Value& job : field_of(share, "jobs").items) {
      const bool is_known = !field_of(job, "set").is_null();
      table.add({field_of(job, "channel").text, field_of(job, "state").text, field_of(job, "phases").text,
                 is_known ? field_of(job, "period_seconds").text + " s" : "-",
                 is_known ? field_of(job, "set").text : "-"});
      has_any = true;
    }
  }
  return has_any ? '\n' + table.text() : "";
}

Result<int> show_status(const Arguments& arguments) {
  const Value status = WEIR_TRY(call_controller(arguments, "status"));
  if (arguments.has("--json")) {
    print_json(status);
  } else if (field_of(status, "role").text != "leader") {
    const std::string& leader = field_of(status, "leader").text;
    print(fmt::format("This controller is a standby; {}.\n",
                      leader.empty() ? "none leads" : fmt::format("the leader is at {}", printable(leader))));
  } else {
    print(shares_table(status) + policies_table(status) + jobs_table(status));
    for (const Value& problem : field_of(status, "problems").items) {
      const std::string& node = field_of(problem, "node").text;
      print(printable(fmt::format("{}{}: {}", node.empty() ? "" : node + ": ", field_of(problem, "stack").text,
                                  field_of(problem, "problem").text)) +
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
