// What a round costs a real controller with many nodes, which are models behind real TLS connections.

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/resource_limits.hpp"
#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"
#include "controller/cluster/uplink.hpp"
#include "controller/sim/model_node.hpp"

namespace weir::bench {
namespace {

using namespace controller;

constexpr int policy_count = 9;
constexpr const char* stack = "fs::/data";

struct Measured {
  Samples round_ms;
  Samples resident_mebibytes;
};

Value status() { return must(parse_json(output_of({weir_program(), "status", "--json"}))); }

/// Every channel's use changes in every round, so that every node needs both of its orders.
void serve(Loop& loop, const HostPort& address, const Tls& tls, int number, std::mt19937& random) {
  const std::shared_ptr<Connection> connection = loop.connect(address, tls);
  connection->on_line = [&random, raw = connection.get(), model = ModelNode{{stack}}](std::string_view line) mutable {
    for (int policy = 0; policy < policy_count && line.find("collect") != std::string_view::npos; ++policy) {
      model.counters(stack, "p" + std::to_string(policy)).read_bytes += static_cast<double>(random() % 1'000'000);
    }
    raw->send(model.answer(line, Loop::now()));
  };
  connection->on_close = [&, number](const std::string& /*reason*/, std::string_view /*rest*/) {
    loop.after(200ms, [&, number] { serve(loop, address, tls, number, random); });
  };
  connection->send(hello_line(std::to_string(number), std::to_string(number)));
}

Measured measure(int node_count) {
  raise_to_hard_limit(RLIMIT_NOFILE);
  std::signal(SIGPIPE, SIG_IGN);
  const Scratch scratch;
  std::string policies;
  for (int policy = 0; policy < policy_count; ++policy) {
    policies += "{name: p" + std::to_string(policy) + ", match: {job: j" + std::to_string(policy) + "}, min: 1G},";
  }
  // The longest interval, so that no step of a round is cut short by its deadline.
  const std::string file =
      scratch.write("policies.yaml",
                    "{interval: 1s, lease: 1m, shares: [{name: s, stack: 'fs::/data', capacity: 100G}], policies: [" +
                        policies + "]}");
  output_of({weir_program(), "certificates", scratch.path()});
  const Process process{
      quietly({weir_program(), "controller", file, "--listen", "0", "--certificates", scratch.path("controller")})};
  std::this_thread::sleep_for(500ms);

  std::mt19937 random{1};
  Loop loop;
  const HostPort address = must(HostPort::parse(field_of(status(), "address").text));
  const Tls tls = must(Tls::load(scratch.path("node")));
  for (int node = 0; node < node_count; ++node)
    loop.after(3ms * node, [&, node] { serve(loop, address, tls, node, random); });
  const std::jthread thread{[&](const std::stop_token& stop) {
    const std::stop_callback stopping{stop, [&] { loop.stop(); }};
    loop.run();
  }};
  std::this_thread::sleep_for(3ms * node_count);
  for (int second = 0; second < 60 && number_at(status(), "nodes") != node_count; ++second)
    std::this_thread::sleep_for(1s);
  std::this_thread::sleep_for(3s);

  Measured measured;
  for (int round = 0; round < 9; ++round) {
    std::this_thread::sleep_for(1s);
    const Value now = status();
    if (number_at(now, "nodes") != node_count)
      throw std::runtime_error{"only " + field_of(now, "nodes").text + " nodes joined"};
    measured.round_ms.push_back({number_at(now, "round_seconds") * 1e3});
  }
  measured.resident_mebibytes.push_back({status_field(std::to_string(process.pid()), "VmHWM") / 1024});
  return measured;
}

template <int node_count>
const Measured& with() {
  static const Measured measured = measure(node_count);
  return measured;
}

Samples tenfold(Samples Measured::*figure) {
  Samples samples = with<10000>().*figure;
  for (size_t index = 0; Sample & sample : samples) sample.peer = (with<1000>().*figure).at(index++).ours;
  return samples;
}

[[maybe_unused]] const std::array rows{
    Row{"1,000 nodes, 10,000 channels: a round", "ms", at_most(100), [] { return with<1000>().round_ms; }},
    Row{"1,000 nodes, 10,000 channels: memory", "MiB", at_most(100), [] { return with<1000>().resident_mebibytes; }},
    Row{"tenfold: 1,000 nodes: a round", "ms", Tenfold::target, [] { return tenfold(&Measured::round_ms); }},
    Row{"tenfold: 1,000 nodes: memory", "MiB", Tenfold::target, [] { return tenfold(&Measured::resident_mebibytes); }},
};

}  // namespace
}  // namespace weir::bench
