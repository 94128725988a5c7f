// Requests that start in the runtime's own process. The thread that sends one takes the turn itself.
#pragma once

#include <weir/door.hpp>
#include "runtime/engine/engine.hpp"

namespace weir {

class Inlet;

/// The inlets by which one stack's modules have entered others.
class OpenInlets {
 public:
  /// Ends their requests as soon as may be. Each still gets its reply.
  void cancel_requests();
  /// See Engine::follow_link.
  void follow(const Job& outer, void (Engine::*action)(Job&));

 private:
  friend Inlet;
  std::mutex mutex_;
  std::set<Inlet*> inlets_;
};

class Inlet final : public DoorEntrance, private Origin {
 public:
  /// Requests start at the module with the id `at`; if that is empty, at the first.
  Inlet(std::shared_ptr<Engine> engine, Crew& crew, std::string at = {}, std::shared_ptr<OpenInlets> group = {});
  ~Inlet() override;

  void send(const Request& request, Reply reply, void* argument) override;
  int64_t call(const Request& request) override;
  int64_t ask(const Request& request, const std::function<int64_t()>& own_call) override;
  bool allows(const Caller& caller) override;

 private:
  friend OpenInlets;

  struct Answer;

  template <class Action>
  void in_turn(Action action);
  Job& start(const Request& request, Reply reply, void* argument);
  void await_answer(const Request& request, Answer& answer);

  void end(const Job& job, bool is_answered) override;
  void grant(const Job& job) override;
  void expire(const Job& /*job*/) override {}
  void compute(Errand& errand) override { crew_.lend(*engine_, errand); }
  const std::atomic<uint32_t>* flush() override { return nullptr; }

  std::shared_ptr<Engine> engine_;
  Crew& crew_;
  std::string at_;
  std::shared_ptr<OpenInlets> group_;
  /// The process that was last found with a stop signal.
  std::atomic<uint32_t> stopping_pid_ = 0;
};

}  // namespace weir
