// Starts, changes and stops the modules of a queued stack.
#pragma once

#include "runtime/engine/engine.hpp"

namespace weir {

class Lifecycle {
 public:
  struct Resume {
    void operator()(Engine* engine) const;
  };
  /// Holds the engine's lock, so that no request moves. The requests go on when it is destroyed.
  using Pause = std::unique_ptr<Engine, Resume>;

  explicit Lifecycle(Engine& engine, StackEnvironment* environment = nullptr)
      : engine_{engine}, environment_{environment} {}

  /// Turns the stack from `current` into `next`, whose memory is `view`. Modules that stay are moved into `next`.
  /// A failure changes nothing. The control lock is released while requests drain and modules stop or start.
  Result<Pause> change(Plan& current, Plan& next, const StackView& view);
  /// Ends waiting requests with ESHUTDOWN, lets the others finish, and stops the modules.
  void stop();
  /// Makes the next change also stop and start the modules that have said `remembers_the_rest`.
  void request_restart() { wants_restart_ = true; }

 private:
  Result<> drain_then(const std::function<Result<>()>& action, const MountName& name);
  Result<> replace(std::vector<Stage> stages, const StackView& view, bool restarts, const Plan& old, const Plan& next);
  Result<> start_modules();
  Result<> start_module(const Stage& stage);
  void stop_modules_but(const std::vector<Stage>& staying);
  bool drain(Duration timeout);
  bool wait_until(const std::function<bool()>& is_met, Duration timeout);
  void note_progress() { transition_.advanced_at = engine_.clock().now(); }
  [[nodiscard]] Duration stalled_for() const { return transition_.stalled_for(engine_.clock().now()); }

  Engine& engine_;
  Pipeline& pipeline_ = engine_.pipeline();
  Transition& transition_ = *engine_.status().transition;
  StackEnvironment* environment_;
  bool wants_restart_ = false;
  bool is_start_cancelled_ = false;
};

}  // namespace weir
