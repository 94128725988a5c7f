// The controller with model nodes, under a virtual clock.
#pragma once

#include "controller/engine/controller.hpp"
#include "controller/sim/model_device.hpp"
#include "controller/sim/model_node.hpp"

namespace weir::controller {

class ModelCluster {
 public:
  struct Member {
    ModelNode model;
    Node* node = nullptr;
    std::deque<std::string> calls{};
    /// The node reads no call, as under SIGSTOP.
    bool is_frozen = false;
  };

  /// Some program's reads.
  struct Load {
    std::string node;
    size_t share;
    std::string channel;
    double wanted;
    /// The bytes of the last step.
    double moved = 0;
    /// The size of its calls, and the most that it has in flight.
    double size = 128 << 10;
    double depth = 8;
    /// With a device: those of the calls that ended in the last step, and the bytes of the call that has not.
    Latencies latencies{};
    double unfinished = 0;
  };

  explicit ModelCluster(const Policies& policies) : controller_{policies, {.owner = "sim"}} {}

  /// The first use of a name connects a node that has every share's stack.
  Member& member(const std::string& name);
  /// Lets the controller do all that is due, and then moves the clock on while the loads run at what they are allowed.
  void step(Duration time, std::span<Load> loads);

  [[nodiscard]] Controller& controller() { return controller_; }
  [[nodiscard]] Instant now() const { return now_; }
  /// By share. Without one, a share delivers its capacity, and calls take no time.
  std::map<size_t, ModelDevice> devices;
  /// Called after each call that a node has answered.
  std::function<void()> after_each_call = [] {};

 private:
  void exchange();
  Counters& counters_of(const Load& load);
  /// Lowers the rate in each load's `moved` to what the device takes.
  void serve(size_t share, ModelDevice& device, double seconds, std::span<Load> loads);

  Controller controller_;
  std::map<std::string, Member> members_;
  Instant now_{1h};
};

}  // namespace weir::controller
