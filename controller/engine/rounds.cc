// The steps of a round.
#include "controller/engine/controller.hpp"

namespace weir::controller {
namespace {

using Kind = Node::Call::Kind;

/// A stack that has this many overlays unconfirmed is sent no more.
constexpr unsigned most_unconfirmed_overlays = 4;
/// A smaller change is rounding error, and needs no new overlay.
constexpr double least_change = 1e-6;

/// Whether some flow's `left` is more than its `right`.
bool exceeds(const Stage& stage, Amounts Flow::*left, Amounts Flow::*right) {
  return std::ranges::any_of(stage.flows, [&](const auto& entry) {
    const Flow& flow = entry.second;
    return std::ranges::any_of(
        all_meters, [&](Meter meter) { return (flow.*left)[meter] > (flow.*right)[meter] * (1 + least_change); });
  });
}

template <class Visit>
void each_responsive_stage(std::list<Node>& nodes, Visit visit) {
  for (Node& node : nodes) {
    for (auto& [stack, stage] : node.stages) {
      if (stage.is_responsive && node.send) visit(node, stack, stage);
    }
  }
}

}  // namespace

Instant Controller::advance(Instant now) {
  if (step_ == Step::idle && now >= deadline_) collect(now);
  if (step_ == Step::collecting && (awaited_ == 0 || now >= deadline_)) {
    review_nodes(now);
    decide(now);
    lower(now);
  }
  if (step_ == Step::lowering && (awaited_ == 0 || now >= deadline_)) {
    raise(now);
    round_took_ = now - round_began_at_;
    ++round_count_;
    begin_step(Step::idle, round_began_at_ + policies_.interval);
  }
  return deadline_;
}

void Controller::begin_step(Step step, Instant deadline) {
  step_ = step;
  deadline_ = deadline;
  awaited_ = 0;
  ++step_count_;
}

void Controller::collect(Instant now) {
  round_began_at_ = now;
  begin_step(Step::collecting, now + policies_.interval / 2);
  const bool charges_device = std::ranges::count(policies_.shares, Charge::device, &Share::charge) > 0;
  const auto write_params = [&](JsonWriter& json) {
    if (charges_device) json.key("device").value(true);
  };
  for (Node& node : nodes_) {
    // A node that was late once is not waited for again until it has been in time.
    if (std::ranges::count(node.calls, Kind::collect, &Node::Call::kind) > 0) {
      node.answers_in_time = false;
      continue;
    }
    if (now >= node.describe_at) call(node, Kind::describe, no_params, now);
    call(node, Kind::collect, write_params, now, {}, node.answers_in_time);
  }
}

void Controller::review_nodes(Instant now) {
  // An overlay takes some time to arrive, and its time to live starts only then.
  const auto has_expired = [&](const Stage& stage) {
    return now > stage.overlay_sent_at + policies_.time_to_live + policies_.interval;
  };
  for (Node& node : nodes_) {
    const bool has_reported = node.send && now - node.reported_at < policies_.time_to_live / 2;
    for (auto& [stack, stage] : node.stages) {
      stage.is_responsive = has_reported && stage.can_enforce() && stage.has_been_observed() && now >= stage.retry_at &&
                            stage.unconfirmed_overlays < most_unconfirmed_overlays;
      if (has_expired(stage)) stage.forget_promises();
    }
  }
  nodes_.remove_if([&](const Node& node) {
    const bool is_gone =
        !node.send && std::ranges::all_of(node.stages, [&](const auto& entry) { return has_expired(entry.second); });
    if (is_gone) node_with_identity_.erase(node.identity);
    return is_gone;
  });
}

std::vector<Tenant> Controller::group_all_flows() {
  std::vector<std::vector<Stage*>> stages(policies_.shares.size());
  for (Node& node : nodes_) {
    for (auto& [stack, stage] : node.stages) stages[share_of_stack_.at(stack)].push_back(&stage);
  }
  std::vector<Tenant> roots;
  for (size_t share = 0; share < stages.size(); ++share) roots.push_back(group_flows(policies_, share, stages[share]));
  return roots;
}

void Controller::decide(Instant now) {
  JobDeclarations declarations;
  for (const Node& node : nodes_) {
    for (const auto& [job, own] : node.declarations) {
      JobDeclaration& joint = declarations[job];
      joint = {own.period ? own.period : joint.period, joint.is_in_phase || (own.is_in_phase && node.send)};
    }
  }
  std::vector<Tenant> roots = group_all_flows();
  for (size_t index = 0; const Share& share : policies_.shares) {
    Tenant& root = roots[index++];
    if (share.algorithm == Algorithm::tail_latency) schedule_tail_latency(share, root);
    if (share.algorithm == Algorithm::io_sets) {
      schedule_io_sets(share, root, io_sets_[share.stack.value], declarations, in_seconds(now.time_since_epoch()));
    }
  }
  feedback_.apply(policies_, roots, now, settings_.log);
  set_targets(policies_, roots, Reserved::unresponsive_nodes);
}

void Controller::lower(Instant now) {
  begin_step(Step::lowering, now + policies_.interval / 2);
  size_t count = 0;
  each_responsive_stage(nodes_, [&](auto&&... /*stage*/) { ++count; });
  // An overlay is applied atomically, so a single stack needs no lowering step.
  if (count == 1) return;
  each_responsive_stage(nodes_, [&](Node& node, const std::string& stack, Stage& stage) {
    if (!exceeds(stage, &Flow::sent, &Flow::target)) return;
    for (auto& [name, flow] : stage.flows) {
      for (const Meter meter : all_meters) flow.sent[meter] = std::min(flow.sent[meter], flow.target[meter]);
    }
    set_overlay(node, stack, now, node.answers_in_time);
  });
}

void Controller::raise(Instant now) {
  size_t count = 0;
  bool is_unconfirmed = false;
  for (Node& node : nodes_) {
    for (auto& [stack, stage] : node.stages) {
      if (!stage.is_responsive) continue;
      ++count;
      is_unconfirmed = is_unconfirmed || exceeds(stage, &Flow::promised, &Flow::target);
    }
  }
  if (is_unconfirmed && count > 1) {
    std::vector<Tenant> roots = group_all_flows();
    for (size_t share = 0; share < roots.size(); ++share) {
      double& capacity = roots[share].limit[all_bytes];
      capacity = std::min(capacity, feedback_.estimator(policies_.shares[share]).estimate());
      if (policies_.shares[share].algorithm == Algorithm::tail_latency) capacity = unbounded;
    }
    set_targets(policies_, roots, Reserved::all_nodes);
  }
  each_responsive_stage(nodes_, [&](Node& node, const std::string& stack, Stage& stage) {
    const auto has_new_marks = [](const auto& entry) { return entry.second.marks != entry.second.sent_marks; };
    const bool has_changed = exceeds(stage, &Flow::target, &Flow::sent) || exceeds(stage, &Flow::sent, &Flow::target) ||
                             std::ranges::any_of(stage.flows, has_new_marks);
    const bool is_due = now + policies_.interval >= stage.overlay_sent_at + policies_.time_to_live / 2;
    const bool follows_device = policies_.shares[share_of_stack_.at(stack)].charge == Charge::device;
    if (!has_changed && !is_due && !follows_device && !stage.has_new_rules) return;
    for (auto& [name, flow] : stage.flows) flow.sent = flow.target;
    set_overlay(node, stack, now, false);
  });
}

}  // namespace weir::controller
