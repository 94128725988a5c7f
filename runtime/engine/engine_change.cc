// Starting, changing and stopping the modules of a queued stack.
#include <fmt/core.h>

#include <algorithm>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "runtime/engine/control_lock.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/engine/port.hpp"

namespace weir {
namespace {

/// Less than a control call's timeout.
constexpr Duration drain_timeout = 5s;
constexpr Duration for_ever = Duration::max();
constexpr Duration short_wait = 20ms;
constexpr Duration stuck_stopping_after = 5s;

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
      return fail(
          fmt::format("the new {} refuses the state of the old: {}", in_quotes(module.id), restored.error().message));
    }
  }
  return {};
}

}  // namespace

void Engine::note_progress() { transition_->advanced_at = clock_.now(); }

/// Lets others have turns meanwhile. A wait `for_ever` is one that must end before anything can be freed, so it removes
/// what holds it up instead, step by step as it stalls. Whoever asked for it watches the Transition, and can leave.
template <class Condition>
bool Engine::wait_until(Condition is_met, Duration timeout) {
  const Instant start = clock_.now();
  note_progress();
  uint64_t sent = sent_;
  bool skips_limits = is_stopping_;
  for (run(); !is_met(); run()) {
    const Duration waited = clock_.now() - start;
    if (waited > timeout || (timeout != for_ever && transition_->is_cancelled)) return false;
    if (std::exchange(sent, sent_) != sent_) note_progress();
    if (timeout == for_ever) {
      const Duration stall = stalled_for();
      const bool gives_up =
          cancelled_port_ != nullptr || stall > (is_stopping_ ? Transition::delay_timeout : Transition::start_timeout);
      skips_limits = skips_limits || stall > Transition::delay_timeout;
      for (size_t index = 0; skips_limits && index < jobs_.size(); ++index) skip_limit(jobs_[index]);
      if (gives_up) cancel_delayed();
      if (links_ && (gives_up || (is_stopping_ && stall > Transition::link_timeout))) links_->cancel_requests();
    }
    end_turn(false);
    pool_.wake(*this);
    waited < short_wait ? pool_.pause() : pool_.long_pause();
    lock();
  }
  note_progress();
  return true;
}

/// For a module's own request that waits for a limit. A store must be able to write its log out past a paused one.
void Engine::skip_limit(RequestState& job) {
  if (job.state != RequestState::State::sleeping || job.is_expendable || !stages_[job.at].is_meter) return;
  const Stage& stage = stages_[job.at];
  if (stage.next == no_module) return;
  Context context = context_of(stage, job);
  if (stage.hooks->cancel != nullptr) stage.hooks->cancel(stage.object, job, context);
  timers_.clear(job.timer);
  job.is_resumed = false;
  job.paid = job.instalment = 0_B;
  job.due = job.total;
  job.at = static_cast<uint8_t>(stage.next);
  make_ready(job);
}

void Engine::cancel_delayed() {
  // By index, since a reply may send more.
  for (size_t index = 0; index < jobs_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    RequestState& job = jobs_[index];
    const bool can_be_recalled = job.state == RequestState::State::held && stages_[job.at].hooks->cancel != nullptr;
    if (job.state != RequestState::State::sleeping && !can_be_recalled) continue;
    job.is_cancelled = true;
    recall(job);
  }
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
  const bool restarts = std::exchange(wants_restart_, false) || is_stopping_;
  if (!restarts && std::ranges::equal(stages, stages_, is_same)) {
    // Only options differ, so requests can stay where they are.
    install(std::move(stages), view);
  } else {
    const auto hand_over = [&] { return is_first ? Result<>{} : hand_over_states(current, next); };
    Result<> replaced;
    is_changing_ = true;
    {
      const Unlocked unlocked;
      if (drain(drain_timeout)) {
        replaced = replace(std::move(stages), view, restarts, hand_over);
      } else if (transition_->is_cancelled) {
        replaced = fail("the change was cancelled");
      } else {
        replaced =
            fail(fmt::format("requests in {} did not finish within {}, so nothing was changed; is a limit paused?",
                             in_quotes(current.mount.text()), to_text(drain_timeout)));
      }
      // The control lock is always taken before a turn. The stack stays paused in between.
      end_turn(false);
    }
    lock();
    is_changing_ = false;
    WEIR_TRY(std::move(replaced));
  }

  const auto members = [](const Allowed& allowed) { return std::tie(allowed.everyone, allowed.users, allowed.groups); };
  if (members(allowed_) != members(next.allowed)) {
    const std::lock_guard lock{notes_mutex_};
    allowed_ = next.allowed;
    ++allow_changes_;
  }
  const Geometry geometry = geometry_from(stages_.empty() ? no_module : ModuleIndex{0});
  {
    const std::lock_guard lock{notes_mutex_};
    geometry_ = geometry;
  }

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
Result<> Engine::replace(std::vector<Stage> stages, const StackView& view, bool restarts,
                         const std::function<Result<>()>& hand_over) {
  std::vector<Stage> before = stages_;
  const StackView view_before = view_;
  const auto is_ground_and_goes = [&](const Stage& stage) {
    return (stage.remembers_the_rest || stage.hooks->role == Role::driver) &&
           std::ranges::count(stages, stage.port, &Stage::port) == 0;
  };
  const bool has_new_ground = restarts || std::ranges::any_of(before, is_ground_and_goes);
  const auto undisturbed = [&](std::vector<Stage> all) {
    std::erase_if(all, [&](const Stage& stage) { return has_new_ground && stage.remembers_the_rest; });
    return all;
  };
  stop_modules_but(undisturbed(stages));
  install(std::move(stages), view);
  Result<> started = hand_over().and_then([this] { return start_modules(); });
  std::string breakdown;
  if (!started) {
    stop_modules_but(undisturbed(before));
    install(std::move(before), view_before);
    // A restart has nothing else to go back to.
    if (const Result<> back = restarts ? started : start_modules(); !back) {
      breakdown = back.error().message;
      stop_modules_but({});
      if (!restarts) started.error().message += fmt::format("; and the stack cannot go on as it was: {}", breakdown);
    }
  }
  // With no module started, every request must fail.
  is_stopping_ = !breakdown.empty();
  const std::lock_guard lock{notes_mutex_};
  breakdown_ = std::move(breakdown);
  return started;
}

Result<> Engine::start_modules() {
  for (first_awake_ = stages_.size(); first_awake_ > 0;) {
    const Stage& stage = stages_[--first_awake_];
    if (!stage.port->is_started) WEIR_TRY(start_module(stage));
  }
  return {};
}

Result<> Engine::start_module(const Stage& stage) {
  std::optional<Result<>> outcome;
  std::string reason;
  stage.service->start(*stage.port, [&](Result<> result) { outcome = std::move(result); });
  const auto has_ended = [&] {
    if (outcome || !reason.empty()) return outcome.has_value();
    if (transition_->is_cancelled) reason = " was cancelled";
    if (stalled_for() > Transition::start_timeout) {
      reason = fmt::format(" made no progress for {}", to_text(Transition::start_timeout));
    }
    if (!reason.empty()) cancelled_port_ = stage.port.get();
    return false;
  };
  wait_until(has_ended, for_ever);
  cancelled_port_ = nullptr;
  stage.port->is_started = outcome->has_value();
  if (*outcome) return {};
  timers_.clear_all_of(*stage.port);
  return reason.empty() ? *outcome : fail(fmt::format("the start of {}{}", in_quotes(stage.id), reason));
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
bool Engine::drain(Duration timeout) {
  is_paused_ = true;
  const auto is_drained = [this] {
    for (size_t index = 0; index < jobs_.size() && active_ > 0; ++index) {
      RequestState& job = jobs_[index];
      // Nothing will lift a limit on a stack that is going.
      const bool is_limited = job.state == RequestState::State::sleeping && stages_[job.at].is_meter;
      if (is_stopping_ && is_limited && job.is_expendable) job.is_cancelled = true;
      recall(job);
    }
    return active_ == 0;
  };
  return wait_until(is_drained, timeout);
}

void Engine::resume() {
  is_paused_ = is_stopping_;
  first_awake_ = 0;
  std::vector<RequestState*> waiting = std::exchange(paused_, {});
  active_ += waiting.size();
  for (RequestState* job : waiting) job->is_cancelled = job->is_cancelled || !find_entry(*job);
  for (RequestState& job : jobs_) {
    if (job.state == RequestState::State::sleeping) waiting.push_back(&job);
  }
  std::ranges::stable_sort(waiting, {}, &RequestState::arrival);
  for (RequestState* job : waiting) {
    timers_.clear(job->timer);
    make_ready(*job);
  }
}

void Engine::stop() {
  if (is_stopped()) return;
  note_progress();
  has_begun_to_stop_ = is_changing_ = true;
  {
    const Turn turn{*this};
    is_stopping_ = true;
    resume();
    drain(for_ever);
    stop_modules_but({});
    stages_.clear();
    is_stopped_ = true;
    is_changing_ = false;
  }
  pool_.remove(*this);
}

bool Engine::is_stuck_stopping() const { return has_begun_to_stop_ && stalled_for() > stuck_stopping_after; }

std::string Engine::breakdown() {
  const std::lock_guard lock{notes_mutex_};
  return breakdown_;
}

std::vector<std::string> Engine::take_notes() {
  const std::lock_guard lock{notes_mutex_};
  return std::exchange(notes_, {});
}

Allowed Engine::allowed() {
  const std::lock_guard lock{notes_mutex_};
  return allowed_;
}

Geometry Engine::geometry() {
  const std::lock_guard lock{notes_mutex_};
  return geometry_;
}

Geometry Engine::geometry_from(ModuleIndex first) {
  for (ModuleIndex at = first; at != no_module; at = stages_[static_cast<size_t>(at)].next) {
    if (const std::optional<Geometry> found = stages_[static_cast<size_t>(at)].service->geometry()) return *found;
  }
  return {};
}

}  // namespace weir
