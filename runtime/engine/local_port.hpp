// Requests that start in the runtime's own process. The thread that sends one takes the engine's lock itself.
#pragma once

#include <weir/door.hpp>

#include "runtime/engine/engine.hpp"

namespace weir {

class EnginePort;

/// The ports by which one stack's modules have entered other stacks.
class PortGroup {
 public:
  /// Calls `action` for each port, under the lock of the engine that the port enters.
  void for_each(const std::function<void(Canceller& of_that_engine, const RequestSource& port)>& action);

 private:
  friend EnginePort;
  Synchronized<std::set<EnginePort*>> ports_;
};

class EnginePort final : public DoorPort, private RequestSource {
 public:
  /// Requests start at the module with the id `at`, or at the first if `at` is empty.
  explicit EnginePort(std::shared_ptr<Engine> engine, std::string at = {}, std::shared_ptr<PortGroup> group = {});
  ~EnginePort() override;

  void send(const Request& request, Reply reply, void* argument) override;
  void send_for(const Request& cause, const Request& request, Reply reply, void* argument) override;
  int64_t call(const Request& request) override;
  int64_t ask(const Request& request, const std::function<int64_t()>& own_call) override;
  bool allows(const Caller& caller) override;

 private:
  friend PortGroup;
  struct Answer;

  template <class Action>
  void with_lock(Action action);
  RequestState& start(const Request& request, const Sending& sending);
  void await_answer(const Request& request, Answer& answer);

  void end(const RequestState& request, bool was_granted) override {
    if (!was_granted) request.sending.reply(request.sending.argument, request);
  }
  void grant(const RequestState& request) override { request.sending.reply(request.sending.argument, request); }
  void compute(OffloadedWork& offload) override { engine_->pool().run_blocking(*engine_, offload); }

  std::shared_ptr<Engine> engine_;
  std::string at_;
  std::shared_ptr<PortGroup> group_;
  /// The process that was last found to have a stop signal.
  std::atomic<uint32_t> stopping_pid_ = 0;
};

}  // namespace weir
