// Starting, changing and stopping the modules of a queued stack.
#include <algorithm>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "runtime/queued/engine.hpp"
#include "runtime/queued/port.hpp"

namespace weir {
namespace {

/// Less than a control call's timeout.
constexpr Duration drain_patience = 5s;
constexpr Duration for_ever = Duration::max();

/// The module of `current` that can stay in place of `module`.
std::optional<size_t> predecessor_of(const PlannedModule& module, const Plan& current) {
  for (size_t index = 0; index < current.modules.size(); ++index) {
    const PlannedModule& other = current.modules[index];
    if (other.id != module.id || other.type != module.type) continue;
    if (module.type->runs_inline || other.instance->can_stand_for(*module.instance)) return index;
  }
  return std::nullopt;
}

/// From each module that has stopped to a new instance with its id, in this build of its type or another.
Result<> hand_over_states(const Plan& current, const Plan& next) {
  for (const PlannedModule& module : next.modules) {
    const auto earlier = std::ranges::find(current.modules, module.id, &PlannedModule::id);
    if (earlier == current.modules.end() || !earlier->instance || predecessor_of(module, current) ||
        std::string_view{earlier->type->hooks.name} != module.type->hooks.name) {
      continue;
    }
    const std::optional<SavedState> state = earlier->instance->service().save();
    if (const Result<> restored = state ? module.instance->service().restore(*state) : Result<>{}; !restored) {
      return fail("the new " + in_quotes(module.id) + " refuses the state of the old: " + restored.error().message);
    }
  }
  return {};
}

}  // namespace

/// Lets others have turns meanwhile.
template <class Condition>
bool Engine::wait_until(Condition is_met, Duration patience) {
  const Instant start = clock_.now();
  for (run(); !is_met(); run()) {
    if (clock_.now() - start > patience) return false;
    end_turn(false);
    crew_.wake(*this);
    crew_.pause();
    lock();
  }
  return true;
}

/// An inline module keeps its state in shared memory, so its new instance simply takes over.
std::vector<Engine::Stage> Engine::stages_for(const Plan& current, const Plan& next, const StackView& view) {
  std::vector<Stage> stages;
  for (size_t index = 0; index < next.modules.size(); ++index) {
    const PlannedModule& module = next.modules[index];
    const std::optional<size_t> earlier = stages_.empty() ? std::nullopt : predecessor_of(module, current);
    Instance& instance = *(earlier && !module.type->runs_inline ? current.modules[*earlier] : module).instance;
    const Role role = module.type->hooks.role;
    stages.push_back({.hooks = &module.type->hooks,
                      .object = instance.object().data(),
                      .service = &instance.service(),
                      .memory = view.memory(index),
                      .port = earlier ? stages_[*earlier].port : std::make_shared<Port>(*this),
                      .scratch_offset = view.shape->modules[index].scratch_offset,
                      .next = module.next,
                      .is_meter = role == Role::classifies || role == Role::limits,
                      .can_undo = module.type->runs_inline || role == Role::schedules,
                      .remembers_the_rest = module.remembers_the_rest,
                      .id = module.id});
  }
  return stages;
}

void Engine::install(std::vector<Stage> stages, const StackView& view) {
  stages_ = std::move(stages);
  view_ = view;
  for (size_t index = 0; index < stages_.size(); ++index) stages_[index].port->index = index;
}

Result<Engine::Turn> Engine::change(Plan& current, Plan& next, const StackView& view) {
  Turn turn{*this};
  turn.is_change_ = true;
  kind_ = next.mount.kind;
  const bool is_first = stages_.empty();
  std::vector<Stage> stages = stages_for(current, next, view);
  const auto is_same = [](const Stage& left, const Stage& right) {
    return left.port == right.port && left.next == right.next;
  };
  if (std::ranges::equal(stages, stages_, is_same)) {
    // Only options differ, so requests can stay where they are.
    install(std::move(stages), view);
  } else if (drain(drain_patience)) {
    WEIR_TRY(replace(std::move(stages), view, [&] { return is_first ? Result<>{} : hand_over_states(current, next); }));
  } else {
    return fail("requests in " + in_quotes(current.mount.text()) + " did not finish within " + to_text(drain_patience) +
                ", so nothing was changed; is a limit paused?");
  }

  const auto members = [](const Allowed& allowed) { return std::tie(allowed.everyone, allowed.users, allowed.groups); };
  if (members(allowed_) != members(next.allowed)) ++allow_changes_;
  allowed_ = next.allowed;

  std::vector<std::optional<size_t>> earlier;
  for (const PlannedModule& module : next.modules) {
    earlier.push_back(is_first || module.type->runs_inline ? std::nullopt : predecessor_of(module, current));
  }
  for (size_t index = 0; index < earlier.size(); ++index) {
    if (!earlier[index]) continue;
    std::unique_ptr<Instance>& staying = current.modules[*earlier[index]].instance;
    staying->take_options(*next.modules[index].instance);
    staying.swap(next.modules[index].instance);
  }
  return turn;
}

/// The old modules stop first, since a new driver may want the same device.
Result<> Engine::replace(std::vector<Stage> stages, const StackView& view, const std::function<Result<>()>& hand_over) {
  std::vector<Stage> before = stages_;
  const StackView view_before = view_;
  const auto is_ground_and_goes = [&](const Stage& stage) {
    return (stage.remembers_the_rest || stage.hooks->role == Role::driver) &&
           std::ranges::count(stages, stage.port, &Stage::port) == 0;
  };
  const bool has_new_ground = std::ranges::any_of(before, is_ground_and_goes);
  const auto undisturbed = [&](std::vector<Stage> all) {
    std::erase_if(all, [&](const Stage& stage) { return has_new_ground && stage.remembers_the_rest; });
    return all;
  };
  stop_modules_but(undisturbed(stages));
  install(std::move(stages), view);
  Result<> started = hand_over().and_then([this] { return start_modules(); });
  if (started) return {};
  stop_modules_but(undisturbed(before));
  install(std::move(before), view_before);
  if (const Result<> restarted = start_modules(); !restarted) {
    started.error().message += "; and the stack cannot go on as it was: " + restarted.error().message;
    stop_modules_but({});
    stages_.clear();
    is_stopping_ = true;
  }
  return started;
}

Result<> Engine::start_modules() {
  for (first_awake_ = stages_.size(); first_awake_ > 0;) {
    const Stage& stage = stages_[--first_awake_];
    if (stage.port->is_started) continue;
    std::optional<Result<>> outcome;
    stage.service->start(*stage.port, [&](Result<> result) { outcome = std::move(result); });
    wait_until([&] { return outcome.has_value(); }, for_ever);
    if (!*outcome) {
      timers_.clear_all_of(*stage.port);
      return *outcome;
    }
    stage.port->is_started = true;
  }
  return {};
}

void Engine::stop_modules_but(const std::vector<Stage>& staying) {
  for (first_awake_ = 0; first_awake_ < stages_.size(); ++first_awake_) {
    const Stage& stage = stages_[first_awake_];
    if (!stage.port->is_started || std::ranges::count(staying, stage.port, &Stage::port) > 0) continue;
    bool has_stopped = false;
    stage.service->stop([&] { has_stopped = true; });
    wait_until([&] { return has_stopped && active_ == 0; }, for_ever);
    stage.port->is_started = false;
    stage.port->stop_polling();
    timers_.clear_all_of(*stage.port);
  }
}

/// Requests that only wait are put back, and granted ones are not waited for: a client may be stopped.
bool Engine::drain(Duration patience) {
  is_paused_ = true;
  const auto is_drained = [this] {
    for (size_t index = 0; index < jobs_.size() && active_ > 0; ++index) {
      Job& job = jobs_[index];
      // Nothing will lift a limit on a stack that is going.
      if (is_stopping_ && job.state == Job::State::sleeping && stages_[job.at].is_meter) job.is_cancelled = true;
      recall(job);
    }
    return active_ == 0;
  };
  return wait_until(is_drained, patience);
}

void Engine::resume() {
  is_paused_ = is_stopping_;
  first_awake_ = 0;
  std::vector<Job*> waiting = std::exchange(paused_, {});
  active_ += waiting.size();
  for (Job* job : waiting) job->is_cancelled = job->is_cancelled || !find_entry(*job);
  for (Job& job : jobs_) {
    if (job.state == Job::State::sleeping) waiting.push_back(&job);
  }
  std::ranges::stable_sort(waiting, {}, &Job::arrival);
  for (Job* job : waiting) {
    timers_.clear(job->timer);
    make_ready(*job);
  }
}

void Engine::stop() {
  {
    const Turn turn{*this};
    if (is_stopped()) return;
    is_stopping_ = true;
    resume();
    drain(for_ever);
    stop_modules_but({});
    stages_.clear();
    is_stopped_ = true;
  }
  crew_.remove(*this);
}

std::vector<std::string> Engine::take_notes() {
  const std::lock_guard lock{mutex_};
  return std::exchange(notes_, {});
}

Allowed Engine::allowed() {
  const std::lock_guard lock{mutex_};
  return allowed_;
}

Geometry Engine::geometry() {
  const std::lock_guard lock{mutex_};
  return geometry_from(stages_.empty() ? no_module : ModuleIndex{0});
}

Geometry Engine::geometry_from(ModuleIndex first) {
  for (ModuleIndex at = first; at != no_module; at = stages_[static_cast<size_t>(at)].next) {
    if (const std::optional<Geometry> found = stages_[static_cast<size_t>(at)].service->geometry()) return *found;
  }
  return {};
}

}  // namespace weir
