// The controller's side of the control API: what it asks of nodes, and what it makes of their answers.

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "controller/engine/controller.hpp"

namespace weir::controller {
namespace {

using Kind = Node::Call::Kind;

constexpr std::array method_names{"stage_info", "collect", "set_overlay", "clear_overlay"};
/// `stage_info` is called this often, since a stack's modules may change with no sign of it in the counters.
constexpr Duration description_lifetime = 5s;
constexpr Duration retry_after_refusal = 1s;

}  // namespace

Controller::Controller(Policies policies, Settings settings) : settings_{std::move(settings)} {
  set_policies(std::move(policies), {});
}

void Controller::set_policies(Policies policies, Instant now) {
  policies_ = std::move(policies);
  feedback_.keep_for(policies_);
  share_of_stack_.clear();
  for (const Share& share : policies_.shares) share_of_stack_.emplace(share.stack.value, share_of_stack_.size());
  for (Node& node : nodes_) {
    adopt_policies(node, now);
    node.describe_at = now;
  }
  // The targets of a round that is under way are the old policies'.
  begin_step(Step::idle, now);
}

void Controller::adopt_policies(Node& node, Instant now) {
  for (auto entry = node.stages.begin(); entry != node.stages.end();) {
    auto& [stack, stage] = *entry;
    if (const auto share = share_of_stack_.find(stack); share != share_of_stack_.end()) {
      const std::vector<std::string> known = stage.problems();
      stage.adopt(policies_, share->second);
      for (const std::string& problem : stage.problems()) {
        if (std::ranges::count(known, problem) == 0)
          settings_.log(fmt::format("{}: {}: {}", printable(node.name), printable(stack), problem));
      }
      ++entry;
    } else {
      clear_overlay(node, stage, now);
      entry = node.stages.erase(entry);
    }
  }
}

Node& Controller::connect(const std::string& identity, const std::string& name,
                          std::function<void(const std::string&)> send, Instant now) {
  Node*& node = node_with_identity_[identity];
  if (node == nullptr) node = &nodes_.emplace_back(Node{identity, name, {}});
  disconnect(*node);
  node->send = std::move(send);
  call(*node, Kind::describe, no_params, now);
  return *node;
}

void Controller::disconnect(Node& node) {
  node.send = nullptr;
  node.calls.clear();
  for (auto& [stack, stage] : node.stages) {
    stage.unconfirmed_overlays = 0;
    stage.has_new_rules = true;
  }
}

void Controller::call(Node& node, Kind kind, WriteJson write_params, Instant now, const std::string& stack,
                      bool is_awaited) {
  if (!node.send) return;
  node.calls.push_back({kind, now, stack, is_awaited ? step_count_ : 0});
  if (is_awaited) ++awaited_;
  if (kind == Kind::describe) node.describe_at = now + description_lifetime;
  const auto write_object = [&](JsonWriter& json) { json.object([&] { write_params(json); }); };
  node.send(control::request_line(method_names[size_t(kind)], write_object));
}

void Controller::write_sender(JsonWriter& json, const Stage& stage) const {
  json.key("stack").text(stage.id);
  json.key("owner").text(settings_.owner);
  json.key("term").raw(std::to_string(settings_.term));
}

void Controller::clear_overlay(Node& node, const Stage& stage, Instant now) {
  const auto write_params = [&](JsonWriter& json) { write_sender(json, stage); };
  call(node, Kind::clear_overlay, write_params, now);
}

void Controller::set_overlay(Node& node, const std::string& stack, Instant now, bool is_awaited) {
  Stage& stage = node.stages.at(stack);
  for (auto& [name, flow] : stage.flows) {
    for (const Meter meter : all_meters) flow.promised[meter] = std::max(flow.promised[meter], flow.sent[meter]);
    flow.sent_marks = flow.marks;
  }
  stage.overlay_sent_at = now;
  stage.has_new_rules = false;
  ++stage.unconfirmed_overlays;
  const auto write_params = [&](JsonWriter& json) {
    write_sender(json, stage);
    json.key("lease").text(weir::to_text(policies_.time_to_live));
    stage.write_overlay(json);
  };
  call(node, Kind::set_overlay, write_params, now, stack, is_awaited);
}

void Controller::resign(Instant now) {
  for (Node& node : nodes_) {
    for (const auto& [stack, stage] : node.stages) clear_overlay(node, stage, now);
    node.stages.clear();
  }
  share_of_stack_.clear();
  begin_step(Step::idle, Instant::max());
}

void Controller::receive(Node& node, std::string_view line, Instant now) {
  if (node.calls.empty()) return;
  const Node::Call call = std::move(node.calls.front());
  node.calls.pop_front();
  if (call.awaited_in == step_count_) --awaited_;
  if (call.kind == Kind::collect) node.answers_in_time = step_ == Step::collecting && call.sent_at == round_began_at_;

  Result<Value> response = parse_json(line);
  const Result<Value> result =
      response ? control::result_in_response(std::move(*response), "the node") : fail("its answer is not JSON");
  if (call.kind == Kind::set_overlay) on_overlay_response(node, call, result, now);
  if (!result || !result->is_map()) return;
  if (call.kind == Kind::collect) on_counters(node, *result, now);
  if (call.kind == Kind::describe) {
    on_stage_info(node, *result);
    adopt_policies(node, now);
  }
}

void Controller::on_stage_info(Node& node, const Value& result) {
  for (const Value& stack : items_at(result, "stacks")) {
    const std::string& mount = text_at(stack, "mount");
    if (!share_of_stack_.contains(mount)) continue;
    node.stages[mount].describe(stack);
    // A later controller has come and gone, or the clock was set back. No overlay is in force, so this one takes over.
    const auto term = static_cast<uint64_t>(std::clamp(number_at(stack, "term"), 0.0, 0x1p53));
    if (term > settings_.term && stack.find("overlay") == nullptr) settings_.term = term + 1;
  }
}

void Controller::on_counters(Node& node, const Value& result, Instant now) {
  node.reported_at = now;
  const std::vector<Value>& stacks = items_at(result, "stacks");
  std::erase_if(node.stages, [&](const auto& entry) {
    return std::ranges::none_of(stacks, [&](const Value& stack) { return text_at(stack, "id") == entry.second.id; });
  });
  for (const Value& stack : stacks) {
    const auto share = share_of_stack_.find(text_at(stack, "mount"));
    if (share == share_of_stack_.end()) continue;
    const auto stage = node.stages.find(share->first);
    if (stage == node.stages.end()) {
      node.describe_at = now;
    } else if (stage->second.id == text_at(stack, "id")) {
      stage->second.observe(stack, number_at(result, "time_ns") / 1e9, policies_.shares[share->second]);
    }
  }
  node.declarations.clear();
  for (const Value& job : items_at(result, "jobs")) {
    JobDeclaration& declaration = node.declarations[text_at(job, "job")];
    if (const double period = number_at(job, "period_seconds"); period > 0) declaration.period = period;
    declaration.is_in_phase = flag_at(job, "in_phase");
  }
}

void Controller::on_overlay_response(Node& node, const Node::Call& call, const Result<Value>& result, Instant now) {
  const auto found = node.stages.find(call.stack);
  if (found == node.stages.end() || found->second.unconfirmed_overlays == 0) return;
  Stage& stage = found->second;
  const bool is_last = --stage.unconfirmed_overlays == 0;
  if (result) {
    stage.refusal.clear();
    stage.overlay_confirmed_at = now;
    if (is_last) stage.confirm();
    return;
  }
  const std::string message = printable(result.error().message);
  if (std::exchange(stage.refusal, message) != message) {
    settings_.log(fmt::format("{}: {}: refused: {}", printable(node.name), printable(call.stack), message));
  }
  if (is_last) stage.overlay_sent_at = stage.overlay_confirmed_at;
  stage.has_new_rules = true;
  stage.retry_at = now + retry_after_refusal;
  node.describe_at = now;
}

bool Controller::is_settled() const {
  return round_count_ > 0 && !nodes_.empty() && std::ranges::all_of(nodes_, [](const Node& node) {
           const auto is_done = [](const auto& entry) {
             const Stage& stage = entry.second;
             return !stage.can_enforce() || !stage.refusal.empty() || stage.overlay_confirmed_at != Instant{};
           };
           return !node.send || (node.calls.empty() && std::ranges::all_of(node.stages, is_done));
         });
}

}  // namespace weir::controller
