#include "tools/weir/policy/status_metrics.hpp"

#include <fmt/core.h>

#include "base/fields.hpp"
#include "base/prometheus.hpp"
#include "controller/algorithms/max_min.hpp"

namespace weir::cli {

std::string status_metrics(const Value& status) {
  metrics::Writer writer;
  const auto gauge = [&](const std::string& name, const char* help) {
    writer.family(name, metrics::Writer::Type::gauge, help);
  };
  const auto single = [&](const char* name, const char* help, double value) {
    gauge(name, help);
    writer.sample({}, value);
  };
  single("weir_controller_leader", "1 if this controller leads.", text_at(status, "role") == "leader" ? 1 : 0);
  single("weir_controller_nodes", "Nodes that are connected.", number_at(status, "nodes"));
  single("weir_controller_round_seconds", "How long the last round took.", number_at(status, "round_seconds"));
  single("weir_controller_problems", "Things that stacks cannot enforce.",
         static_cast<double>(items_at(status, "problems").size()));

  const auto figures = [&](const char* list, const std::string& label, const std::string& figure, const char* help) {
    gauge(fmt::format("weir_{}_{}", label, figure), help);
    for (const Value& each : items_at(status, list)) {
      for (const Value& meter : items_at(each, "meters")) {
        writer.sample({{label, text_at(each, "name")}, {"meter", meter.key}},
                      field_of(meter, figure).is_null() ? controller::unbounded : number_at(meter, figure));
      }
    }
  };
  figures("shares", "share", "capacity", "What all nodes together may use, a second.");
  figures("shares", "share", "used", "What all nodes together use, a second.");
  figures("policies", "policy", "min", "The promised minimum, a second.");
  figures("policies", "policy", "limit", "The limit, a second.");
  figures("policies", "policy", "demand", "The estimated demand, a second; infinite while it is held back.");
  figures("policies", "policy", "allocated", "What its channels are allowed, a second.");
  figures("policies", "policy", "used", "What it uses, a second.");
  for (const auto& [flag, help] :
       {std::pair{"met", "1 if its promise is being kept."}, {"matched", "1 if any request has matched it."}}) {
    gauge(fmt::format("weir_policy_{}", flag), help);
    for (const Value& policy : items_at(status, "policies")) {
      writer.sample({{"policy", text_at(policy, "name")}}, flag_at(policy, flag) ? 1 : 0);
    }
  }
  return writer.text();
}

}  // namespace weir::cli
