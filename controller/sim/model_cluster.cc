#include "controller/sim/model_cluster.hpp"

namespace weir::controller {
namespace {

/// What a load with no bound gets where nothing limits it: the highest rate that there is.
constexpr double fastest_device = 0x1p44;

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

Counters& ModelCluster::counters_of(const Load& load) {
  return member(load.node).model.counters(controller_.policies().shares[load.share].stack.value, load.channel);
}

void ModelCluster::serve(size_t share, ModelDevice& device, double seconds, std::span<Load> loads) {
  std::vector<ModelDevice::Stream> streams;
  for (const Load& load : loads) streams.push_back({load.share == share ? load.moved : 0, load.size * load.depth});
  device.step(seconds, streams);
  for (size_t index = 0; Load & load : loads) {
    const ModelDevice::Stream& stream = streams[index++];
    if (load.share != share) continue;
    load.moved = stream.accepted;
    const double calls = std::floor((load.unfinished += load.moved * seconds) / load.size);
    load.unfinished -= calls * load.size;
    load.latencies = device.latencies_of(calls);
    Counters& counters = counters_of(load);
    // A caller that neither its own wish nor the device holds back waits on its rate, which adds to its calls' time.
    const bool waits = stream.accepted == stream.rate && stream.rate < load.wanted;
    const double waited = waits ? seconds * (1 - stream.rate / std::min(load.wanted, stream.possible)) : 0;
    counters.wait_seconds += waited;
    if (!counters.calls_by_latency) counters.calls_by_latency.emplace();
    Latencies with_waits;
    for (const auto& [latency, count] : load.latencies.buckets()) with_waits.add(latency + waited / calls, count);
    load.latencies = with_waits;
    for (const auto& [latency, count] : load.latencies.buckets())
      (*counters.calls_by_latency)[std::round(latency * 1e9 / middle_of_bucket)] += count;
  }
}

void ModelCluster::step(Duration time, std::span<Load> loads) {
  for (const Load& load : loads) member(load.node);
  exchange();
  const std::vector<Share>& shares = controller_.policies().shares;
  const double seconds = in_seconds(time);

  // Loads in one channel share its bucket, and all share the device, in proportion to what they ask of it.
  std::map<Counters*, double> asked;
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
    const double limit = std::min({limits[all_bytes], limits[read_bytes], limits[data_calls] * load.size});
    const double served = std::min(1.0, limit / asked[bucket_of(load)]);
    if (!devices.contains(load.share)) counters_of(load).wait_seconds += seconds * (1 - served);
    totals[load.share] += load.moved = std::min(load.wanted, fastest_device) * served;
  }
  for (auto& [share, device] : devices) serve(share, device, seconds, loads);
  for (Load& load : loads) {
    if (load.moved == 0) continue;
    const double capacity = devices.contains(load.share) ? unbounded : shares[load.share].capacity[all_bytes];
    load.moved *= seconds * std::min(1.0, capacity / totals[load.share]);
    counters_of(load).read_bytes += load.moved;
    counters_of(load).read_ops += load.moved / load.size;
  }
  now_ += time;
}

}  // namespace weir::controller
