#include "runtime/mount/stopper.hpp"

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/upgrade.hpp"

namespace weir {
namespace {

/// How long a stop may make no progress before whoever waits for it leaves. The stop itself goes on.
constexpr Duration stop_timeout = 8s;
constexpr Duration forced_stop_timeout = 4s;
/// Nobody waits longer than this, whatever the progress. A service manager waits for 90 s.
constexpr Duration longest_stop = 80s;

std::string warning_of_stop(const MountName& name, const Transition& stop) {
  if (stop.stop_failure.empty()) return "";
  return fmt::format(
      "{} had failed when it stopped: {}. Its latest writes may be only in /dev/shm, so mount it on a device that "
      "works before this machine reboots",
      in_quotes(name.text()), stop.stop_failure);
}

Result<> check_is_unused(const RuntimeContext& context, const LiveStack& stack) {
  const std::string name = in_quotes(stack.plan().mount.text());
  const bool owns_data = std::ranges::any_of(stack.plan().modules, [](const PlannedModule& module) {
    return module.type->hooks.role == Role::driver && !module.type->runs_inline;
  });
  if (const auto clients = context.queues.clients_of(stack.id()); owns_data && !clients.empty()) {
    const std::string others = clients.size() > 1 ? fmt::format(" and {} more", clients.size() - 1) : "";
    return fail("{} is in use by process {}{}; `weir unmount --force` makes their requests fail", name, clients.front(),
                others);
  }
  if (stack.mounted().files_open_by_vfs() > 0) {
    return fail("{} has files open through FUSE; `weir unmount --force` makes their calls fail", name);
  }
  for (const auto& other : context.stacks.running()) {
    if (other->mounted().linked_to() != stack.id()) continue;
    return fail("{} links to {}; unmount that first", in_quotes(other->plan().mount.text()), name);
  }
  return {};
}

/// Keeps the programs that start while the daemon is away out of the directories beneath its stores.
void leave_placeholders(RuntimeContext& context) {
  for (const StackOutline& stack : context.stacks.outlines()) {
    if (!stack.holds_files) continue;
    const StackId id = new_stack_id();
    if (Placeholder::publish(context.directory, id, stack.resolved_path, stack.allowed)) {
      context.left_placeholders[id] = stack.resolved_path;
    }
  }
  std::vector<StackId> ids;
  for (const auto& [id, path] : context.left_placeholders) ids.push_back(id);
  context.names.list_only(ids);
}

}  // namespace

void Stopper::begin_stop(StoppingStack stack, const std::function<void()>& stop, bool needs_thread) {
  stack.transition->advanced_at = machine_clock().now();
  stack.task = std::make_unique<BackgroundTask>(stop, context_.wake_event, needs_thread);
  stacks_.stopping.push_back(std::move(stack));
}

void Stopper::stop_running(StackId id) {
  if (context_.sampler) context_.sampler->remove(id, machine_clock().now());
  const auto stack = std::make_shared<std::unique_ptr<LiveStack>>(stacks_.remove(id));
  const MountedStack& mounted = (*stack)->mounted();
  const auto stop = [stack] { stack->reset(); };
  begin_stop({StackOutline::of(**stack), mounted.transition()}, stop, mounted.engine() != nullptr);
}

void Stopper::stop_pending(StackId id) {
  const auto place = std::ranges::find(stacks_.pending, id, &PendingStack::id);
  if (place == stacks_.pending.end()) return;
  const auto stack = std::make_shared<PendingStack>(std::move(*place));
  stacks_.pending.erase(place);
  const auto transition = stack->attempt ? stack->attempt->transition : std::make_shared<Transition>();
  transition->is_cancelled = true;
  if (stack->attempt && stack->attempt->outcome) {
    *stack->attempt->outcome = fail("the start of {} was cancelled", in_quotes(stack->name.text()));
  }
  if (context_.journal) context_.journal->remove(id);
  if (!stack->file.empty()) recorder_.record();
  if (!context_.is_stopping) {
    context_.names.remove(id);
    const Result<Segment> state = Segment::open(segment_path(context_.directory, id, SegmentName::Part::state));
    if (state && state->size() >= sizeof(StateHeader)) release_clients(state->as<StateHeader>());
  }
  context_.queues.abandon_waiting(id);
  const auto stop = [this, stack] {
    stack->attempt.reset();
    stack->guard.reset();
    if (context_.journal) context_.journal->remove_files_of(stack->id);
  };
  begin_stop({*stack, transition}, stop, stack->attempt || stack->guard);
}

void Stopper::forget_stopped() {
  stacks_.stopping.remove_if([&](const StoppingStack& stack) {
    if (!stack.task->is_done()) return false;
    if (std::string warning = warning_of_stop(stack.name, *stack.transition); !warning.empty()) {
      context_.notes.push_back(std::move(warning));
    }
    return true;
  });
}

/// False if any of the stacks with these ids has not stopped, and has made no progress for `timeout`.
bool Stopper::await_stopped(const std::vector<StackId>& ids, Duration timeout) {
  const auto is_meant = [&](const StoppingStack& stack) { return std::ranges::count(ids, stack.id) > 0; };
  const auto is_over = [&] {
    forget_stopped();
    return std::ranges::none_of(stacks_.stopping, [&](const StoppingStack& stack) {
      return is_meant(stack) && stack.transition->stalled_for(machine_clock().now()) < timeout;
    });
  };
  wait_unlocked(is_over, longest_stop);
  return std::ranges::none_of(stacks_.stopping, is_meant);
}

Result<> Stopper::await_change(const MountName& name, bool is_forced) {
  const auto has_no_change = [&] {
    const Result<LiveStack*> stack = stacks_.find(name);
    if (!stack) return true;
    (*stack)->mounted().transition()->is_cancelled = is_forced && (*stack)->is_changing();
    return !(*stack)->is_changing();
  };
  if (wait_unlocked(has_no_change, stop_timeout)) return {};
  (*stacks_.find(name))->mounted().transition()->is_cancelled = false;
  return fail("a change of {} is under way{}", in_quotes(name.text()),
              is_forced ? ", and cannot be cancelled: a device or a module does not answer"
                        : "; `weir unmount --force` cancels it");
}

Result<std::string> Stopper::unmount(const MountName& name, bool is_forced) {
  StackId id{};
  std::shared_ptr<Transition> stop;
  if (const PendingStack* pending = stacks_.find_pending(name.text())) {
    id = pending->id;
    stop_pending(id);
  } else {
    LiveStack& stack = *WEIR_TRY(stacks_.find(name));
    if (!is_forced) WEIR_TRY(check_is_unused(context_, stack));
    id = stack.id();
    stop = stack.mounted().transition();
    if (context_.journal) context_.journal->remove(id);
    context_.names.remove(id);
    release_clients(stack.view().header());
    stop_running(id);
  }
  if (await_stopped({id}, is_forced ? forced_stop_timeout : stop_timeout))
    return stop ? warning_of_stop(name, *stop) : "";
  const std::string message = fmt::format(
      "{} has left the namespace, but still waits for its device or for a stack that it links to; `weir ls` lists it "
      "until it has stopped",
      in_quotes(name.text()));
  if (is_forced) return message;
  return fail(message);
}

Result<> Stopper::stop_all() {
  context_.names.mark_stopped();
  if (!std::exchange(context_.is_stopping, true) && context_.journal) leave_placeholders(context_);
  for (const auto& stack : stacks_.running()) stack->mounted().transition()->is_cancelled = stack->is_changing();
  while (!stacks_.pending.empty()) stop_pending(stacks_.pending.back().id);
  if (context_.journal) {
    for (const auto& each : stacks_.running()) context_.journal->remove(each->id());
    context_.journal->remove_runtime();
    forget_libraries(context_.directory);
  }
  // The stacks stop together, except that a stack waits for those that link to it.
  for (;;) {
    std::vector<StackId> ready;
    for (const auto& stack : stacks_.running()) {
      const auto links_to_it = [&](const auto& other) { return other->mounted().linked_to() == stack->id(); };
      if (!stack->is_changing() && std::ranges::none_of(stacks_.running(), links_to_it)) ready.push_back(stack->id());
    }
    const auto has_none_changing = [&] { return std::ranges::none_of(stacks_.running(), &LiveStack::is_changing); };
    if (ready.empty() && (stacks_.running().empty() || !wait_unlocked(has_none_changing, stop_timeout))) break;
    for (const StackId id : ready) {
      // A change may have written the stack's journal again.
      if (context_.journal) context_.journal->remove(id);
      stop_running(id);
    }
    await_stopped(ready, forced_stop_timeout);
  }
  std::vector<StackId> left;
  for (const StoppingStack& stack : stacks_.stopping) left.push_back(stack.id);
  if (await_stopped(left, stop_timeout) && stacks_.running().empty()) {
    if (context_.left_placeholders.empty()) ::rmdir((context_.directory / liveness_directory_name).c_str());
    return {};
  }
  const MountName& stuck =
      stacks_.running().empty() ? stacks_.stopping.front().name : stacks_.running().back()->plan().mount;
  return fail(
      "{} did not stop: its device or a module has not answered for {}; a store recovers from this as from a crash",
      in_quotes(stuck.text()), to_text(stop_timeout));
}

}  // namespace weir
