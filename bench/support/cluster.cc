#include "bench/support/cluster.hpp"

#include <fstream>
#include <thread>

#include "base/json.hpp"

namespace weir::bench {

Words quietly(const Words& command) { return Words{"sh", "-c", "exec \"$@\" 2>/dev/null", "sh"} + command; }

Cluster::Cluster(int node_count, const std::string& modules, bool serves_from_memory)
    : scratch{serves_from_memory}, node_count_{node_count} {
  const std::string stack = scratch.write(
      "stack.yaml", "{mount: 'fs::" + scratch.path("data") + "', modules: [" + modules + ", {type: passthrough}]}");
  for (int node = 0; node < node_count; ++node) {
    const std::string name = std::to_string(node);
    processes_.emplace_back(quietly(in_directory(name) + Words{"daemon"}));
    await_daemon(scratch.path(name));
    output_of(in_directory(name) + Words{"mount", stack});
  }
}

Words Cluster::in_directory(const std::string& name) const {
  return {"env", "WEIR_DIR=" + scratch.path(name), weir_program()};
}

void Cluster::start_controller(const std::string& share, const std::string& rest) {
  const std::string text =
      "{shares: [{name: s, stack: 'fs::" + scratch.path("data") + "', " + share + "}], " + rest + "}";
  Words command = in_directory("controller") + Words{"controller", scratch.write("policies.yaml", text)};
  for (int node = 0; node < node_count_; ++node) command.push_back("--node=" + scratch.path(std::to_string(node)));
  processes_.emplace_front(quietly(command));
  std::this_thread::sleep_for(500ms);
  if (status().find("nodes")->text != std::to_string(node_count_))
    throw std::runtime_error{"the controller is not in charge"};
}

Words Cluster::run_on(int node, const Words& options) const {
  return in_directory(std::to_string(node)) + Words{"run"} + options + Words{"--"};
}

Value Cluster::status() const {
  return must(parse_json(output_of(in_directory("controller") + Words{"status", "--json"})));
}

Usage Cluster::usage() const {
  Usage total;
  for (const Process& process : processes_) {
    total.seconds += cpu_seconds(process.pid());
    total.mebibytes += peak_mebibytes(process.pid());
  }
  return total;
}

void plot(const std::string& name, const controller::LineChart& chart) {
  if (const char* directory = std::getenv("WEIR_PLOTS"))
    std::ofstream{std::string{directory} + '/' + name + ".svg"} << to_svg(chart);
}

}  // namespace weir::bench
