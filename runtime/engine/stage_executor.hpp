// One module's Executor. It lasts for as long as the module stays in its stack.
#pragma once

#include "runtime/engine/engine.hpp"

namespace weir {

/// The geometry of the first module, from `first` on, that has one.
inline Geometry geometry_from(const std::vector<Stage>& stages, ModuleIndex first) {
  for (auto at = static_cast<size_t>(first); at < stages.size(); at = static_cast<size_t>(stages[at].next)) {
    if (const std::optional<Geometry> found = stages[at].service->geometry()) return *found;
  }
  return {};
}

class StageExecutor final : public Executor {
 public:
  StageExecutor(Engine& engine, StackEnvironment* environment) : engine_{engine}, environment_{environment} {}

  Instant now() override { return engine_.pipeline().now(); }
  void release(Request& request, Verdict verdict) override {
    check(&request, "to `release`");
    engine_.pipeline().release(static_cast<RequestState&>(request), verdict);
  }
  void send(const Request& request, const Sending& sending) override {
    check(sending.cause, "as the cause of a `send`");
    RequestState& sent = engine_.pipeline().send(request, sending, index);
    if (is_start_cancelled) sent.interruption.is_cancelled = true;
  }
  void set(Timer& timer, Instant time) override {
    timer.owner = this;
    engine_.pipeline().timers().set(timer, time);
  }
  void clear(Timer& timer) override { engine_.pipeline().timers().clear(timer); }
  void compute(OffloadedWork& offload, const Request* cause) override {
    check(cause, "as the cause of a `compute`");
    engine_.pipeline().offload(offload, cause != nullptr ? static_cast<const RequestState*>(cause)->source : nullptr);
  }
  void block(OffloadedWork& offload) override { engine_.pipeline().offload(offload, nullptr); }
  void poll_until_idle(int readable) override {
    descriptor = readable;
    if (!is_polled) engine_.set_polled(*this, true);
  }
  Geometry device() override {
    return geometry_from(engine_.pipeline().stages(), engine_.pipeline().stages()[index].next);
  }
  void say(std::string message) override {
    engine_.status().notes.with([&](auto& notes) { notes.push_back(std::move(message)); });
  }
  StackEnvironment& surroundings() override { return *environment_; }

  /// Of its stage.
  size_t index = 0;
  int descriptor = -1;
  bool is_polled = false;
  bool is_started = false;
  /// The requests that the module sends fail at once.
  bool is_start_cancelled = false;

 private:
  void check(const Request* request, const char* use) const {
    if (request != nullptr && !engine_.pipeline().requests().owns(*request)) abort_for_foreign_request(use);
  }
  [[noreturn, gnu::cold]] void abort_for_foreign_request(const char* use) const;

  Engine& engine_;
  StackEnvironment* environment_;
};

}  // namespace weir
