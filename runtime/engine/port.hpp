// One module's Executor. It lasts for as long as the module stays in its stack.
#pragma once

#include "runtime/engine/engine.hpp"

namespace weir {

class Engine::Port final : public Executor {
 public:
  explicit Port(Engine& engine) : engine_{engine} {}

  Instant now() override { return engine_.now(); }
  void release(Request& request, Verdict verdict) override;
  void send(const Request& request, const Sending& sending) override;
  void set(Timer& timer, Instant time) override {
    timer.owner = this;
    engine_.timers_.set(timer, time);
  }
  void clear(Timer& timer) override { engine_.timers_.clear(timer); }
  void compute(OffloadedWork& offload, const Request* cause) override {
    engine_.compute(offload, cause != nullptr ? static_cast<const RequestState*>(cause)->origin : nullptr);
  }
  void block(OffloadedWork& offload) override { engine_.compute(offload, nullptr); }
  void poll_until_idle(int readable) override {
    descriptor = readable;
    if (!std::exchange(is_polled, true)) ++engine_.polling_count_;
  }
  Geometry device() override { return engine_.geometry_from(engine_.stages_[index].next); }
  void say(std::string message) override {
    const std::lock_guard lock{engine_.notes_mutex_};
    engine_.notes_.push_back(std::move(message));
  }
  StackEnvironment& surroundings() override { return *engine_.environment_; }

  void stop_polling() {
    if (std::exchange(is_polled, false)) --engine_.polling_count_;
  }

  size_t index = 0;
  int descriptor = -1;
  bool is_polled = false;
  bool is_started = false;

 private:
  Engine& engine_;
};

}  // namespace weir
