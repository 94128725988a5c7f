// Whatever is accepted has a normal form, which is accepted in turn and means the same.
#include <weir/quantity.hpp>

#include "base/yaml.hpp"
#include "controller/policy/policy_file.hpp"
#include "controller/sim/exact.hpp"
#include "runtime/plan/plan.hpp"
#include "tests/fuzz/target.hpp"

namespace weir::test {
namespace {

template <class Quantity>
void read_quantity(std::string_view text, Result<Quantity> (*parse)(std::string_view)) {
  const Result<Quantity> first = parse(text);
  if (!first) return;
  const Result<Quantity> second = parse(to_text(*first));
  require(second && *second == *first, "a quantity reads back from its text");
}

void read_quantities(std::string_view text) {
  read_quantity(text, parse_bytes);
  read_quantity(text, parse_byte_rate);
  read_quantity(text, parse_call_rate);
  read_quantity(text, parse_duration);
  byte_rate_hint(text);
}

void read_file(std::string_view text, Result<Value> (*normal_form)(const Value& document)) {
  const Result<Value> first = parse_yaml(text).and_then(normal_form);
  if (!first) {
    require(!first.error().text().empty(), "an error says something");
    return;
  }
  const Result<Value> second = parse_yaml(to_yaml(*first)).and_then(normal_form);
  require(second.has_value(), "a normal form is accepted");
  require(to_yaml(*second) == to_yaml(*first), "a normal form is its own normal form");
}

Result<Value> normal_stack(const Value& document) { return WEIR_TRY(plan_stack(document)).document; }
Result<Value> normal_policies(const Value& document) { return WEIR_TRY(controller::read_policies(document)).document; }

Result<Value> normal_workload(const Value& document) {
  Warnings warnings;
  const controller::Workload workload = WEIR_TRY(controller::read_workload(document, warnings));
  const auto jobs = WEIR_TRY(jobs_of(workload));
  double iterations = 0;
  for (const controller::PeriodicJob& job : jobs) iterations += static_cast<double>(job.iterations.value);
  for (const controller::SetPolicy& policy : controller::set_policies) {
    if (!jobs.empty() && iterations < 3000) simulate(workload, jobs, policy);
  }
  return Codec<controller::Workload>::write(workload);
}

const Target quantity{"quantity", read_quantities};
const Target stack{"stack", [](std::string_view text) { read_file(text, normal_stack); }};
const Target policy{"policy", [](std::string_view text) { read_file(text, normal_policies); }};
const Target workload{"workload", [](std::string_view text) { read_file(text, normal_workload); }};

}  // namespace
}  // namespace weir::test
