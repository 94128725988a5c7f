// The rounds of control. It has no clock and no socket of its own, so the live controller and `weir sim` share it.
//
// A round collects counters, decides, lowers rates, and raises other rates only once the nodes confirm the lowering. So
// the rates in force never add up to more than a capacity or a limit, even if a node is slow.
#pragma once

#include <deque>
#include <functional>
#include <list>

#include "controller/engine/allocation.hpp"
#include "controller/engine/feedback.hpp"

namespace weir::controller {

/// A runtime, reached through lines of its control API.
struct Node {
  struct Call {
    enum class Kind : uint8_t { describe, collect, set_overlay, clear_overlay };

    Kind kind;
    Instant sent_at;
    std::string stack;
    /// The number of the step that waits for the answer, or 0.
    uint64_t awaited_in;
  };

  /// The same for each connection of one runtime.
  std::string identity;
  std::string name;
  /// Empty while the node is not connected.
  std::function<void(const std::string& line)> send;
  /// The calls that await an answer. A runtime answers in order.
  std::deque<Call> calls{};
  std::map<std::string, Stage> stages{};
  JobDeclarations declarations{};
  Instant reported_at{};
  Instant describe_at{};
  bool answers_in_time = true;
};

inline constexpr auto no_params = [](JsonWriter& /*json*/) {};

class Controller {
 public:
  struct Settings {
    std::string owner;
    /// Runtimes refuse a controller whose term is lower than another's.
    uint64_t term = 1;
    std::function<void(const std::string& message)> log = [](const std::string& /*message*/) {};
  };

  Controller(Policies policies, Settings settings);

  void set_policies(Policies policies, Instant now);
  /// The node stays valid until it has been disconnected.
  Node& connect(const std::string& identity, const std::string& name, std::function<void(const std::string&)> send,
                Instant now);
  static void disconnect(Node& node);
  void receive(Node& node, std::string_view line, Instant now);
  /// Does what is due, and returns when to call it again. Call it after `receive` too.
  Instant advance(Instant now);
  /// Returns every stack to its own settings.
  void resign(Instant now);

  /// What `weir status --json` prints.
  [[nodiscard]] Value status();
  [[nodiscard]] const Policies& policies() const { return policies_; }
  /// Whether every connected node has answered all calls, and enforces the policies or has refused them.
  [[nodiscard]] bool is_settled() const;

 private:
  enum class Step : uint8_t { idle, collecting, lowering };

  /// `write_params` writes the members of the parameters' object.
  void call(Node& node, Node::Call::Kind kind, WriteJson write_params, Instant now, const std::string& stack = {},
            bool is_awaited = false);
  void write_sender(JsonWriter& json, const Stage& stage) const;
  void clear_overlay(Node& node, const Stage& stage, Instant now);
  void on_stage_info(Node& node, const Value& result);
  void on_counters(Node& node, const Value& result, Instant now);
  void on_overlay_response(Node& node, const Node::Call& call, const Result<Value>& result, Instant now);
  void adopt_policies(Node& node, Instant now);

  void begin_step(Step step, Instant deadline);
  void collect(Instant now);
  void review_nodes(Instant now);
  std::vector<Tenant> group_all_flows();
  void decide(Instant now);
  void lower(Instant now);
  void raise(Instant now);
  void set_overlay(Node& node, const std::string& stack, Instant now, bool is_awaited);

  Policies policies_;
  Settings settings_;
  std::map<std::string, size_t> share_of_stack_;
  std::map<std::string, IoSets> io_sets_;
  Feedback feedback_;
  std::list<Node> nodes_;
  std::map<std::string, Node*> node_with_identity_;
  Step step_ = Step::idle;
  uint64_t step_count_ = 0;
  size_t awaited_ = 0;
  Instant deadline_{};
  Instant round_began_at_{};
  Duration round_took_{};
  uint64_t round_count_ = 0;
};

}  // namespace weir::controller
