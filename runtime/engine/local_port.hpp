// Requests that start in the runtime's own process. The thread that sends one takes the turn itself.
#pragma once

#include <weir/door.hpp>
#include "runtime/engine/engine.hpp"

namespace weir {

class EnginePort;

/// The ports by which one stack's modules have entered others.
class PortGroup {
 public:
  /// Ends their requests as soon as may be. Each still gets its reply.
  void cancel_requests();
  /// See Engine::follow_link.
  void follow(const RequestState& outer, void (Engine::*action)(RequestState&));

 private:
  friend EnginePort;
  std::mutex mutex_;
  std::set<EnginePort*> local_ports_;
};

class EnginePort final : public DoorPort, private Origin {
 public:
  /// Requests start at the module with the id `at`; if that is empty, at the first.
  EnginePort(std::shared_ptr<Engine> engine, WorkerPool& pool, std::string at = {},
             std::shared_ptr<PortGroup> group = {});
  ~EnginePort() override;

  void send(const Request& request, Reply reply, void* argument) override;
  int64_t call(const Request& request) override;
  int64_t ask(const Request& request, const std::function<int64_t()>& own_call) override;
  bool allows(const Caller& caller) override;

 private:
  friend PortGroup;

  struct Answer;

  template <class Action>
  void in_turn(Action action);
  RequestState& start(const Request& request, Reply reply, void* argument);
  void await_answer(const Request& request, Answer& answer);

  void end(const RequestState& job, bool is_answered) override;
  void grant(const RequestState& job) override;
  void expire(const RequestState& /*job*/) override {}
  void compute(OffloadedWork& offload) override { pool_.lend(*engine_, offload); }
  const std::atomic<uint32_t>* flush() override { return nullptr; }

  std::shared_ptr<Engine> engine_;
  WorkerPool& pool_;
  std::string at_;
  std::shared_ptr<PortGroup> group_;
  /// The process that was last found with a stop signal.
  std::atomic<uint32_t> stopping_pid_ = 0;
};

}  // namespace weir
