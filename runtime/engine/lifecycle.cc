#include "runtime/engine/lifecycle.hpp"

#include <weir/quantity.hpp>

#include "base/function_ref.hpp"
#include "base/messages.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/engine/stage_executor.hpp"

namespace weir {
namespace {

/// Less than a control call's timeout.
constexpr Duration drain_timeout = 5s;
constexpr Duration for_ever = Duration::max();

/// The index of the module of `current` that can stay in place of `module`.
std::optional<size_t> predecessor_of(const PlannedModule& module, const Plan& current) {
  for (size_t index = 0; index < current.modules.size(); ++index) {
    const PlannedModule& other = current.modules[index];
    if (other.id != module.id || other.type != module.type) continue;
    if (module.type->runs_inline || other.instance->can_stand_for(*module.instance)) return index;
  }
  return std::nullopt;
}

/// A module from outside may throw, and a change that ended half way would leave the stack in neither state.
Result<> catching(FunctionRef<Result<>()> hooks) {
  try {
    return hooks();
  } catch (const std::exception& error) {
    return fail("an exception was thrown: {}", printable(error.what()));
  }
}

/// Passes the state of each module that has stopped to the new instance with its id, which may be of another build.
Result<> hand_over_states(const Plan& current, const Plan& next) {
  for (const PlannedModule& module : next.modules) {
    const auto earlier = std::ranges::find(current.modules, module.id, &PlannedModule::id);
    if (earlier == current.modules.end() || !earlier->instance || predecessor_of(module, current) ||
        std::string_view{earlier->type->hooks.name} != module.type->hooks.name) {
      continue;
    }
    const Result<> restored = catching([&] {
      const std::optional<SavedState> state = earlier->instance->service().save();
      return state ? module.instance->service().restore(*state) : Result<>{};
    });
    if (!restored) {
      return fail("the new {} refuses the state of the old: {}", in_quotes(module.id), restored.error().message);
    }
  }
  return {};
}

void publish_status(EngineStatus& status, const Allowed& allowed, const std::vector<Stage>& stages) {
  const Allowed old = status.allowed.exchange(allowed);
  if (old.everyone != allowed.everyone || old.users != allowed.users || old.groups != allowed.groups) {
    ++status.allowed_version;
  }
  status.geometry.exchange(geometry_from(stages, ModuleIndex{0}));
}

}  // namespace

void Lifecycle::Resume::operator()(Engine* engine) const {
  engine->first_awake_stage = 0;
  engine->pipeline().resume();
  engine->unlock();
  engine->pool().wake(*engine);
}

Result<Lifecycle::Pause> Lifecycle::change(Plan& current, Plan& next, const StackView& view) {
  engine_.lock();
  Pause pause{&engine_};
  pipeline_.kind = next.mount.kind;
  const std::vector<Stage>& running = pipeline_.stages();
  std::vector<Stage> stages;
  // Each instance that stays, with the new instance whose options it will take.
  std::vector<std::pair<std::unique_ptr<Instance>*, std::unique_ptr<Instance>*>> staying;
  for (size_t index = 0; index < next.modules.size(); ++index) {
    PlannedModule& module = next.modules[index];
    const std::optional<size_t> earlier = running.empty() ? std::nullopt : predecessor_of(module, current);
    // An inline module keeps its state in shared memory, so its new instance simply takes over.
    const bool stays = earlier && !module.type->runs_inline;
    if (stays) staying.emplace_back(&current.modules[*earlier].instance, &module.instance);
    Instance& instance = *(stays ? current.modules[*earlier] : module).instance;
    const Role role = module.type->hooks.role;
    stages.push_back(
        {.hooks = &module.type->hooks,
         .object = instance.object().data(),
         .service = &instance.service(),
         .memory = view.memory(index),
         .executor = earlier ? running[*earlier].executor : std::make_shared<StageExecutor>(engine_, environment_),
         .scratch_offset = view.shape->modules[index].scratch_offset,
         .next = module.next,
         .is_meter = role == Role::classifies || role == Role::limits,
         .can_undo = module.type->runs_inline || role == Role::schedules,
         .remembers_the_rest = module.remembers_the_rest,
         .id = module.id,
         .needs = module.type->needs,
         .observe = module.type->observe});
  }

  const auto is_same = [](const Stage& left, const Stage& right) {
    return left.executor == right.executor && left.next == right.next;
  };
  const bool restarts = std::exchange(wants_restart_, false) || pipeline_.is_stopping;
  if (!restarts && std::ranges::equal(stages, running, is_same)) {
    // Only options differ, so requests can stay where they are.
    pipeline_.install(std::move(stages), view);
  } else {
    WEIR_TRY(drain_then([&] { return replace(std::move(stages), view, restarts, current, next); }, current.mount));
  }
  engine_.status().needs = next.needs;
  publish_status(engine_.status(), next.allowed, pipeline_.stages());
  for (const auto& [kept, successor] : staying) {
    (*kept)->take_options(**successor);
    kept->swap(*successor);
  }
  return pause;
}

Result<> Lifecycle::drain_then(const std::function<Result<>()>& action, const MountName& name) {
  Result<> outcome;
  engine_.status().is_changing = true;
  {
    const Unlocked unlocked;
    if (drain(drain_timeout)) {
      outcome = action();
    } else if (transition_.is_cancelled) {
      outcome = fail("the change was cancelled");
    } else {
      outcome = fail("requests in {} did not finish within {}, so nothing was changed; is a limit paused?",
                     in_quotes(name.text()), to_text(drain_timeout));
    }
    // The control lock is always taken before the engine's. The pipeline stays paused in between.
    engine_.unlock();
  }
  engine_.lock();
  engine_.status().is_changing = false;
  return outcome;
}

/// The old modules stop first, since a new driver may want the same device.
Result<> Lifecycle::replace(std::vector<Stage> stages, const StackView& view, bool restarts, const Plan& old,
                            const Plan& next) {
  std::vector<Stage> before = pipeline_.stages();
  const StackView view_before = pipeline_.view();
  const auto is_storage_that_goes = [&](const Stage& stage) {
    return (stage.remembers_the_rest || stage.hooks->role == Role::driver) &&
           std::ranges::count(stages, stage.executor, &Stage::executor) == 0;
  };
  const bool has_new_storage = restarts || std::ranges::any_of(before, is_storage_that_goes);
  const auto undisturbed = [&](std::vector<Stage> all) {
    std::erase_if(all, [&](const Stage& stage) { return has_new_storage && stage.remembers_the_rest; });
    return all;
  };
  stop_modules_but(undisturbed(stages));
  pipeline_.install(std::move(stages), view);
  Result<> started = before.empty() ? Result<>{} : hand_over_states(old, next);
  if (started) started = start_modules();
  std::string failure;
  if (!started) {
    stop_modules_but(undisturbed(before));
    pipeline_.install(std::move(before), view_before);
    // After a failed restart, the old modules are the ones that have just failed to start.
    if (const Result<> back = restarts ? started : start_modules(); !back) {
      failure = back.error().message;
      stop_modules_but({});
      if (!restarts) started.error().message += fmt::format("; and the stack cannot go on as it was: {}", failure);
    }
  }
  // With no module started, every request must fail.
  pipeline_.is_stopping = !failure.empty();
  engine_.status().failure.exchange(std::move(failure));
  return started;
}

Result<> Lifecycle::start_modules() {
  size_t& index = engine_.first_awake_stage;
  for (index = pipeline_.stages().size(); index > 0;) {
    const Stage& stage = pipeline_.stages()[--index];
    if (!stage.executor->is_started) WEIR_TRY(start_module(stage));
  }
  return {};
}

Result<> Lifecycle::start_module(const Stage& stage) {
  StageExecutor& executor = *stage.executor;
  std::optional<Result<>> outcome;
  std::string reason;
  const Result<> began = catching([&] {
    stage.service->start(executor, [&](Result<> result) { outcome = std::move(result); });
    return Result<>{};
  });
  if (!began) outcome = fail("the start of {}: {}", in_quotes(stage.id), began.error().message);
  const auto has_ended = [&] {
    if (outcome || !reason.empty()) return outcome.has_value();
    if (transition_.is_cancelled) reason = " was cancelled";
    if (stalled_for() > Transition::start_timeout) {
      reason = fmt::format(" made no progress for {}", to_text(Transition::start_timeout));
    }
    executor.is_start_cancelled = is_start_cancelled_ = !reason.empty();
    return false;
  };
  wait_until(has_ended, for_ever);
  executor.is_start_cancelled = is_start_cancelled_ = false;
  executor.is_started = outcome->has_value();
  if (*outcome) return {};
  pipeline_.timers().clear_all_of(executor);
  return reason.empty() ? *outcome : fail("the start of {}{}", in_quotes(stage.id), reason);
}

void Lifecycle::stop_modules_but(const std::vector<Stage>& staying) {
  size_t& index = engine_.first_awake_stage;
  for (index = 0; index < pipeline_.stages().size(); ++index) {
    const Stage& stage = pipeline_.stages()[index];
    if (!stage.executor->is_started || std::ranges::count(staying, stage.executor, &Stage::executor) > 0) continue;
    bool has_stopped = false;
    stage.service->stop([&] { has_stopped = true; });
    wait_until([&] { return has_stopped && pipeline_.is_drained(); }, for_ever);
    stage.executor->is_started = false;
    engine_.set_polled(*stage.executor, false);
    pipeline_.timers().clear_all_of(*stage.executor);
  }
}

/// Requests that only wait are paused. Grants expire at once, since the client that has one may be stopped.
bool Lifecycle::drain(Duration timeout) {
  pipeline_.pause();
  const auto recall = [this](RequestState& request) {
    // Nobody will lift a limit of a stack that is stopping.
    const bool is_limited = request.state == RequestState::State::sleeping && pipeline_.stages()[request.at].is_meter;
    if (pipeline_.is_stopping && is_limited && request.interruption.is_cancellable)
      request.interruption.is_cancelled = true;
    pipeline_.recall(request);
  };
  const auto is_drained = [&] {
    pipeline_.requests().for_each(recall);
    return pipeline_.is_drained();
  };
  return wait_until(is_drained, timeout);
}

/// Releases the engine's lock between two looks. A wait `for_ever` has to end before anything can be freed, so the
/// longer it stalls, the more requests it cancels. The thread that asked for it watches the Transition, and can leave.
bool Lifecycle::wait_until(const std::function<bool()>& is_met, Duration timeout) {
  const Instant start = engine_.clock().now();
  note_progress();
  uint64_t sent = pipeline_.sent_count();
  bool skips_limits = pipeline_.is_stopping;
  for (engine_.run(); !is_met(); engine_.run()) {
    const Duration waited = engine_.clock().now() - start;
    if (waited > timeout || (timeout != for_ever && transition_.is_cancelled)) return false;
    if (std::exchange(sent, pipeline_.sent_count()) != pipeline_.sent_count()) note_progress();
    if (timeout == for_ever) {
      const Duration stall = stalled_for();
      const bool is_stopping = pipeline_.is_stopping;
      const bool gives_up =
          is_start_cancelled_ || stall > (is_stopping ? Transition::delay_timeout : Transition::start_timeout);
      skips_limits = skips_limits || stall > Transition::delay_timeout;
      if (skips_limits) engine_.canceller().skip_limits();
      if (gives_up) engine_.canceller().cancel_delayed();
      if (gives_up || (is_stopping && stall > Transition::link_timeout)) engine_.canceller().cancel_linked();
    }
    engine_.unlock();
    engine_.pool().wake(engine_);
    engine_.pool().pause(waited);
    engine_.lock();
  }
  note_progress();
  return true;
}

void Lifecycle::stop() {
  if (engine_.is_stopped()) return;
  note_progress();
  engine_.status().is_stopping = engine_.status().is_changing = true;
  {
    const EngineLock lock{engine_};
    pipeline_.is_stopping = true;
    pipeline_.resume();
    drain(for_ever);
    stop_modules_but({});
    pipeline_.install({}, pipeline_.view());
    pipeline_.is_stopped = true;
    engine_.status().is_changing = false;
  }
  engine_.pool().remove(engine_);
}

}  // namespace weir
