// What a policy file says, once policy_file.hpp has read and checked it.
#pragma once

#include <weir/context.hpp>
#include <weir/cost_model.hpp>
#include <weir/scheduler.hpp>

#include "controller/policy/amounts.hpp"

namespace weir::controller {

enum class Algorithm : uint8_t { max_min, tail_latency, io_sets };
constexpr std::array<const char*, 3> option_names(Algorithm /*unused*/) {
  return {"max_min", "tail_latency", "io_sets"};
}

enum class Spare : uint8_t { proportional, equal };
constexpr std::array<const char*, 2> option_names(Spare /*unused*/) { return {"proportional", "equal"}; }

enum class Charge : uint8_t { calls, device };
constexpr std::array<const char*, 2> option_names(Charge /*unused*/) { return {"calls", "device"}; }

/// One resource: the stack of one name, on every node that mounts it.
struct Share {
  Located<std::string> name;
  Located<std::string> stack;
  AmountsOption written_capacity;
  std::optional<std::string> calibrate_in;
  Algorithm algorithm = Algorithm::max_min;
  Spare spare = Spare::proportional;
  Charge charge = Charge::calls;
  std::optional<CostModel> cost;
  std::optional<Located<ByteRate>> floor;
  std::optional<Located<Duration>> phase_gap;
  std::optional<Located<Duration>> longest_phase;

  static constexpr auto fields = std::tuple{
      required_field("name", &Share::name, "What policies call it"),
      required_field("stack", &Share::stack, "The stack that enforces it, on every node that mounts it"),
      field("capacity", &Share::written_capacity, "What all nodes together may use, `auto` or `calibrate`"),
      field("calibrate_in", &Share::calibrate_in, "The directory to measure, if not the stack's"),
      field("algorithm", &Share::algorithm, "How the capacity is divided"),
      field("spare", &Share::spare, "How what the minimums leave is divided"),
      field("charge", &Share::charge, "With `device`, cache hits are not charged"),
      field("cost", &Share::cost, "Charge by this model, as `weir calibrate` prints it"),
      field("floor", &Share::floor,
            "The least rate of all that is slowed for a `latency`; tail_latency: of each background channel"),
      field("phase_gap", &Share::phase_gap, "io_sets: quiet for this long ends a phase"),
      field("longest_phase", &Share::longest_phase, "io_sets: the longest that one job holds its set")};

  Amounts capacity = no_limits;

  /// Whether the capacity in bytes is measured, and not typed.
  [[nodiscard]] bool is_measured() const { return written_capacity.calibrates || written_capacity.is_auto; }
};

struct Policy {
  Located<std::string> name;
  std::vector<Located<std::string>> share_names;
  std::optional<Located<std::string>> parent_name;
  Value match;
  std::optional<Per> per;
  AmountsOption written_min;
  AmountsOption written_limit;
  AmountsOption written_limit_each;
  Located<double> weight{1};
  std::optional<Priority> priority;
  std::optional<std::string> route;
  std::optional<Located<Duration>> period;
  std::optional<Located<Duration>> latency;

  static constexpr auto fields = std::tuple{
      required_field("name", &Policy::name, "Its name, and its channel's"),
      field("share", &Policy::share_names, "May be left out where there is one, or a parent"),
      field("parent", &Policy::parent_name, "The policy whose allocation it has a part of"),
      field("match", &Policy::match, "As in a classifier's rule"),
      field("per", &Policy::per, "Shares its allocation fairly among the values that turn up"),
      field("min", &Policy::written_min, "What it gets whenever it wants it"),
      field("limit", &Policy::written_limit, "What it never exceeds"),
      field("limit_each", &Policy::written_limit_each, "With `per`: the limit of each value"),
      field("latency", &Policy::latency, "The p99 of its calls, held by slowing the policies that have none"),
      field("weight", &Policy::weight, "Multiplies its part of the spare capacity"),
      field("priority", &Policy::priority, "Its place in the stack's scheduler, and in the spare capacity"),
      field("route", &Policy::route, "The id of the module that its requests visit after the classifier"),
      field("period", &Policy::period, "io_sets: the iteration time of its jobs, which is otherwise detected")};

  std::vector<size_t> shares;
  std::optional<size_t> parent;
  std::vector<size_t> children;
  /// At least the sum of its children's.
  Amounts min{};
  Amounts limit = no_limits;
  Amounts limit_each = no_limits;

  /// A parent with no `match` only groups its children.
  [[nodiscard]] bool has_rule() const { return !match.is_null() || children.empty(); }
  [[nodiscard]] bool is_in(size_t share) const { return std::ranges::count(shares, share) > 0; }
};

struct Policies {
  Duration interval{};
  Duration time_to_live{};
  std::vector<Share> shares;
  std::vector<Policy> policies;
  /// The policies that have a rule, in the order that requests try them: the file's, but a parent after its children.
  std::vector<size_t> rule_order;
  Warnings warnings;
  /// The normal form.
  Value document;
};

}  // namespace weir::controller
