#include "controller/sim/model_cluster.hpp"

namespace weir::controller {
namespace {

/// What a load with no bound gets where nothing limits it: the highest rate that there is.
constexpr double fastest_device = 0x1p44;
constexpr double bytes_a_call = 128 << 10;

}  // namespace

ModelCluster::Member& ModelCluster::member(const std::string& name) {
  if (const auto known = members_.find(name); known != members_.end()) return known->second;
  std::vector<std::string> stacks;
  for (const Share& share : controller_.policies().shares) stacks.push_back(share.stack.value);
  Member& added = members_.emplace(name, Member{ModelNode{stacks}}).first->second;
  added.node = &controller_.connect(
      name, name, [&added](const std::string& line) { added.calls.push_back(line); }, now_);
  return added;
}

void ModelCluster::exchange() {
  for (bool has_answered = true; std::exchange(has_answered, false);) {
    controller_.advance(now_);
    for (auto& [name, member] : members_) {
      for (; !member.is_frozen && !member.calls.empty(); member.calls.pop_front()) {
        controller_.receive(*member.node, member.model.answer(member.calls.front(), now_), now_);
        after_each_call();
        has_answered = true;
      }
    }
  }
}

void ModelCluster::step(Duration time, std::span<Load> loads) {
  for (const Load& load : loads) member(load.node);
  exchange();
  const std::vector<Share>& shares = controller_.policies().shares;
  const double seconds = in_seconds(time);

  // Loads in one channel share its bucket, and all share the device, in proportion to what they ask of it.
  std::map<Counters*, double> asked;
  const auto counters_of = [&](const Load& load) {
    return &member(load.node).model.counters(shares[load.share].stack.value, load.channel);
  };
  const auto bucket_of = [&](const Load& load) {
    ModelNode& node = member(load.node).model;
    const std::string& stack = shares[load.share].stack.value;
    return &node.counters(stack, node.bucket_of(stack, load.channel));
  };
  for (const Load& load : loads) {
    if (load.wanted > 0) asked[bucket_of(load)] += std::min(load.wanted, fastest_device);
  }
  std::vector<double> totals(shares.size());
  for (Load& load : loads) {
    load.moved = 0;
    if (load.wanted <= 0) continue;
    const Amounts limits = member(load.node).model.limits(shares[load.share].stack.value, load.channel, now_);
    const double limit = std::min({limits[all_bytes], limits[read_bytes], limits[data_calls] * bytes_a_call});
    const double served = std::min(1.0, limit / asked[bucket_of(load)]);
    counters_of(load)->wait_seconds += seconds * (1 - served);
    totals[load.share] += load.moved = std::min(load.wanted, fastest_device) * served;
  }
  for (Load& load : loads) {
    if (load.moved == 0) continue;
    load.moved *= seconds * std::min(1.0, shares[load.share].capacity[all_bytes] / totals[load.share]);
    counters_of(load)->read_bytes += load.moved;
    counters_of(load)->read_ops += load.moved / bytes_a_call;
  }
  now_ += time;
}

}  // namespace weir::controller
