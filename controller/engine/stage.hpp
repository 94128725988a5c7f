// One node's stack of one share, as the controller sees it.
#pragma once

#include "base/json.hpp"
#include "controller/engine/flow.hpp"

namespace weir::controller {

/// What a job has said of itself.
struct Declaration {
  std::optional<double> period;
  bool is_in_phase = false;
};

class Stage {
 public:
  /// Takes in the stack's entry of `stage_info`.
  /// Of two stacks with one name, as a `weir run` may have, it keeps to one that can enforce.
  void describe(const Value& stack);
  /// Works out which of the policies' rules it can take.
  void adopt(const Policies& policies, size_t share);
  /// Takes in the stack's entry of `collect`.
  void observe(const Value& stack, double node_seconds, const Share& share);

  /// Writes the members of `set_overlay` that carry the rules, and give each flow the rates in its `sent`.
  void write_overlay(JsonWriter& json) const;
  /// The node enforces the last order, and no other.
  void confirm();
  /// The node has gone back to its own settings.
  void forget_promises();

  [[nodiscard]] bool can_enforce() const { return can_enforce_; }
  [[nodiscard]] bool has_been_observed() const { return observed_at_ != 0; }
  /// What it cannot do of what the policies ask.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }

  /// The runtime's own name for this mount of the stack.
  std::string id;
  std::map<std::string, Flow> flows;
  /// Whether it takes part in this round. If not, it keeps what it was promised.
  bool is_responsive = false;
  bool has_new_rules = true;
  unsigned unconfirmed_orders = 0;
  Instant ordered_at{};
  Instant confirmed_order_at{};
  Instant retry_at{};
  std::string refusal;

 private:
  void welcome(const std::string& name, Flow& flow, const Share& share);

  Value modules_;
  /// The members of the overlay that stay the same from round to round: their keys, and their values as JSON.
  std::vector<std::pair<std::string_view, std::string>> rules_;
  std::vector<std::string> problems_;
  bool can_enforce_ = false;
  double observed_at_ = 0;
  uint64_t observation_count_ = 0;
};

}  // namespace weir::controller
