#include "tools/weir/policy/status_metrics.hpp"

#include "base/prometheus.hpp"
#include "controller/algorithms/max_min.hpp"
#include "controller/engine/fields.hpp"

namespace weir::cli {

using controller::number_in;

std::string status_metrics(const Value& status) {
  metrics::Writer writer;
  const auto gauge = [&](const std::string& name, const char* help) {
    writer.family(name, metrics::Writer::Type::gauge, help);
  };
  const auto single = [&](const char* name, const char* help, double value) {
    gauge(name, help);
    writer.sample({}, value);
  };
  single("weir_controller_leader", "1 if this controller leads.", field_of(status, "role").text == "leader" ? 1 : 0);
  single("weir_controller_nodes", "Nodes that are connected.", number_in(status, "nodes"));
  single("weir_controller_round_seconds", "How long the last round took.", number_in(status, "round_seconds"));
  single("weir_controller_problems", "Things that stacks cannot enforce.",
         static_cast<double>(field_of(status, "problems").items.size()));

  const auto figures = [&](const char* list, const std::string& label, const std::string& figure, const char* help) {
    gauge("weir_" + label + '_' + figure, help);
    for (const Value& each : field_of(status, list).items) {
      for (const Value& meter : field_of(each, "meters").items) {
        writer.sample({{label, field_of(each, "name").text}, {"meter", meter.key}},
                      field_of(meter, figure).is_null() ? controller::unbounded : number_in(meter, figure));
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
    gauge(std::string{"weir_policy_"} + flag, help);
    for (const Value& policy : field_of(status, "policies").items) {
      writer.sample({{"policy", field_of(policy, "name").text}}, field_of(policy, flag).text == "true" ? 1 : 0);
    }
  }
  return writer.text();
}

}  // namespace weir::cli
