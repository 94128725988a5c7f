// One node's stack of one share, as the controller sees it.
#pragma once

#include "base/json.hpp"
#include "controller/engine/flow.hpp"

namespace weir::controller {

/// What a job has declared through `declare_job`.
struct JobDeclaration {
  std::optional<double> period;
  bool is_in_phase = false;
};

class Stage {
 public:
  /// Takes in the stack's entry of `stage_info`.
  /// Of two stacks with one name, as a `weir run` may have, it keeps the one that can enforce policies.
  void describe(const Value& stack);
  /// Builds the overlay's rules from the policies, and notes what the stack cannot enforce.
  void adopt(const Policies& policies, size_t share);
  /// Takes in the stack's entry of `collect`.
  void observe(const Value& stack, double node_seconds, const Share& share);

  /// Writes the members of `set_overlay` that carry the rules, and give each flow the rates in its `sent`.
  void write_overlay(JsonWriter& json) const;
  /// Records that the node enforces the last overlay, and no earlier one.
  void confirm();
  /// Records that the overlay has expired, so the stack is back at its own settings.
  void forget_promises();

  [[nodiscard]] bool can_enforce() const { return can_enforce_; }
  /// Whether the channels that the controller has yet to see share their parent's rates, or else each have them.
  [[nodiscard]] bool pools_newcomers() const { return pools_newcomers_; }
  [[nodiscard]] bool has_been_observed() const { return observed_at_ != 0; }
  /// What the policies ask for and the stack cannot do.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }

  /// The runtime's own name for this mount of the stack.
  std::string id;
  std::map<std::string, Flow> flows;
  /// Whether the stack takes part in this round. If not, its flows keep what they were promised.
  bool is_responsive = false;
  bool has_new_rules = true;
  unsigned unconfirmed_overlays = 0;
  Instant overlay_sent_at{};
  Instant overlay_confirmed_at{};
  Instant retry_at{};
  std::string refusal;

 private:
  void write_marked(JsonWriter& json, const char* key, bool Flow::Marks::*mark) const;
  void init_flow(const std::string& name, Flow& flow, const Share& share);
  [[nodiscard]] bool is_of_current_policy(const std::string& channel) const;

  Value modules_;
  /// The members of the overlay that stay the same from round to round: their keys, and their values as JSON.
  std::vector<std::pair<std::string_view, std::string>> rules_;
  std::vector<std::string> problems_;
  bool can_enforce_ = false;
  bool pools_newcomers_ = false;
  /// Daemons of version 0.1.0 neither time calls nor pace write-back.
  bool can_time_ = false;
  double observed_at_ = 0;
  uint64_t observation_count_ = 0;
};

}  // namespace weir::controller
