// Unmounting. A stack leaves the namespace at once, and its modules stop on a thread of their own.
#include <fmt/core.h>

#include <weir/quantity.hpp>

#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/runtime_parts.hpp"
#include "runtime/mount/stack_environment.hpp"
#include "runtime/mount/upgrade.hpp"

namespace weir {
namespace {

/// How long a stop may make no progress before whoever waits for it leaves. The stop itself goes on.
constexpr Duration stop_timeout = 8s;
constexpr Duration forced_stop_timeout = 4s;
/// However much progress it makes. A service manager waits for 90 s.
constexpr Duration longest_stop = 80s;

/// As MountedStack::release_clients, for a stack that is not running.
void release_clients(const std::filesystem::path& directory, StackId id) {
  const Result<Segment> state = Segment::open(directory / SegmentName{id, SegmentName::Part::state}.text());
  if (!state || state->size() < sizeof(StateHeader)) return;
  auto& header = state->as<StateHeader>();
  header.epoch = 0;
  ++header.generation;
  futex_wake(header.generation);
}

std::string warning_of_stop(const MountName& name, const Transition& stop) {
  if (stop.stop_failure.empty()) return "";
  return fmt::format(
      "{} had failed when it stopped: {}. Its latest writes may be only in /dev/shm, so mount it on a device that "
      "works before this machine reboots",
      in_quotes(name.text()), stop.stop_failure);
}

}  // namespace

Result<> Runtime::Parts::check_is_unused(const LiveStack& stack) const {
  const std::string name = in_quotes(stack.plan().mount.text());
  const bool owns_data = std::ranges::any_of(stack.plan().modules, [](const PlannedModule& module) {
    return module.type->hooks.role == Role::driver && !module.type->runs_inline;
  });
  if (const auto clients = queues->clients_of(stack.id()); owns_data && !clients.empty()) {
    const std::string others = clients.size() > 1 ? fmt::format(" and {} more", clients.size() - 1) : "";
    return fail(fmt::format("{} is in use by process {}{}; `weir unmount --force` makes their requests fail", name,
                            clients.front(), others));
  }
  if (stack.mounted().files_open_by_vfs() > 0) {
    return fail(fmt::format("{} has files open through FUSE; `weir unmount --force` makes their calls fail", name));
  }
  for (const auto& other : stacks) {
    if (other->mounted().linked_to() != stack.id()) continue;
    return fail(fmt::format("{} links to {}; unmount that first", in_quotes(other->plan().mount.text()), name));
  }
  return {};
}

void Runtime::Parts::leave_placeholders() {
  const auto leave = [&](const std::string& path, const Allowed& allowed) {
    const StackId id = new_stack_id();
    if (Placeholder::publish(directory, id, path, allowed)) left_placeholders[id] = path;
  };
  for (const auto& stack : stacks) {
    if (stack->plan().holds_files) leave(stack->plan().resolved_path, stack->plan().allowed);
  }
  for (const PendingStack& stack : pending) {
    if (stack.holds_files) leave(stack.resolved_path, stack.allowed);
  }
  std::vector<StackId> ids;
  for (const auto& [id, path] : left_placeholders) ids.push_back(id);
  names.list_only(ids);
}

void Runtime::Parts::begin_stop(StackId id) {
  std::shared_ptr<std::unique_ptr<LiveStack>> stack;
  {
    const std::lock_guard lock{lookup.mutex};
    const auto place = std::ranges::find(stacks, id, &LiveStack::id);
    stack = std::make_shared<std::unique_ptr<LiveStack>>(std::move(*place));
    stacks.erase(place);
  }
  ailments.erase(id);
  const Plan& plan = (*stack)->plan();
  StoppingStack& entry =
      stopping.emplace_back(id, plan.mount, plan.allowed, plan.has_vfs, (*stack)->mounted().transition());
  entry.transition->advanced_at = machine_clock().now();
  entry.thread.emplace([stack] { stack->reset(); }, [this] { notify(); }, (*stack)->mounted().engine() != nullptr);
}

void Runtime::Parts::drop_pending(StackId id) {
  const auto place = std::ranges::find(pending, id, &PendingStack::id);
  if (place == pending.end()) return;
  const auto stack = std::make_shared<PendingStack>(std::move(*place));
  pending.erase(place);
  const auto transition = stack->attempt ? stack->attempt->transition : std::make_shared<Transition>();
  transition->is_cancelled = true;
  transition->advanced_at = machine_clock().now();
  if (stack->attempt && stack->attempt->outcome) {
    *stack->attempt->outcome = fail(fmt::format("the start of {} was cancelled", in_quotes(stack->name.text())));
  }
  if (journal) journal->remove(id);
  if (!stack->file.empty()) record();
  if (!is_stopping) {
    names.remove(id);
    release_clients(directory, id);
  }
  queues->abandon_waiting(id);
  const auto stop = [this, stack] {
    stack->attempt.reset();
    stack->guard.reset();
    if (journal) journal->remove_files_of(stack->id);
  };
  stopping.emplace_back(id, stack->name, stack->allowed, stack->has_vfs, transition)
      .thread.emplace(
          stop, [this] { notify(); }, stack->attempt || stack->guard);
}

void Runtime::Parts::forget_stopped() {
  stopping.remove_if([&](const StoppingStack& stack) {
    if (!stack.thread->is_done()) return false;
    if (std::string warning = warning_of_stop(stack.name, *stack.transition); !warning.empty()) {
      notes.push_back(std::move(warning));
    }
    return true;
  });
}

bool Runtime::Parts::await_stopped(const std::vector<StackId>& ids, Duration timeout) {
  const auto is_meant = [&](const StoppingStack& stack) { return std::ranges::count(ids, stack.id) > 0; };
  const auto is_over = [&] {
    forget_stopped();
    return std::ranges::none_of(stopping, [&](const StoppingStack& stack) {
      return is_meant(stack) && stack.transition->stalled_for(machine_clock().now()) < timeout;
    });
  };
  wait_unlocked(is_over, longest_stop);
  return std::ranges::none_of(stopping, is_meant);
}

Result<std::string> Runtime::unmount(const MountName& name, bool is_forced) {
  Parts& parts = *parts_;
  const Duration timeout = is_forced ? forced_stop_timeout : stop_timeout;
  const auto is_settled = [&] {
    const Result<LiveStack*> stack = parts.find(name);
    if (!stack) return true;
    (*stack)->mounted().transition()->is_cancelled = is_forced && (*stack)->is_changing();
    return !(*stack)->is_changing();
  };
  if (!wait_unlocked(is_settled, stop_timeout)) {
    (*parts.find(name))->mounted().transition()->is_cancelled = false;
    return fail(fmt::format("a change of {} is under way{}", in_quotes(name.text()),
                            is_forced ? ", and cannot be cancelled: a device or a module does not answer"
                                      : "; `weir unmount --force` cancels it"));
  }
  parts.end_attempts();
  StackId id{};
  std::shared_ptr<Transition> stop;
  if (const PendingStack* pending = parts.find_pending(name.text())) {
    id = pending->id;
    parts.drop_pending(id);
  } else {
    LiveStack& stack = *WEIR_TRY(parts.find(name));
    if (!is_forced) WEIR_TRY(parts.check_is_unused(stack));
    id = stack.id();
    stop = stack.mounted().transition();
    if (parts.journal) parts.journal->remove(id);
    parts.names.remove(id);
    stack.mounted().release_clients();
    parts.begin_stop(id);
  }
  if (parts.await_stopped({id}, timeout)) return stop ? warning_of_stop(name, *stop) : "";
  const std::string message = fmt::format(
      "{} has left the namespace, but still waits for its device or for a stack that it links to; `weir ls` lists it "
      "until it has stopped",
      in_quotes(name.text()));
  if (is_forced) return message;
  return fail(message);
}

Result<> Runtime::stop() {
  Parts& parts = *parts_;
  parts.names.mark_stopped();
  if (!std::exchange(parts.is_stopping, true) && parts.journal) parts.leave_placeholders();
  for (const auto& stack : parts.stacks) stack->mounted().transition()->is_cancelled = stack->is_changing();
  while (!parts.pending.empty()) parts.drop_pending(parts.pending.back().id);
  if (parts.journal) {
    for (const auto& each : parts.stacks) parts.journal->remove(each->id());
    parts.journal->remove_runtime();
    forget_libraries(parts.directory);
  }
  // Together, but a stack only after those that link to it.
  for (;;) {
    std::vector<StackId> ready;
    for (const auto& stack : parts.stacks) {
      const auto links_to_it = [&](const auto& other) { return other->mounted().linked_to() == stack->id(); };
      if (!stack->is_changing() && std::ranges::none_of(parts.stacks, links_to_it)) ready.push_back(stack->id());
    }
    const auto has_none_changing = [&] { return std::ranges::none_of(parts.stacks, &LiveStack::is_changing); };
    if (ready.empty() && (parts.stacks.empty() || !wait_unlocked(has_none_changing, stop_timeout))) break;
    for (const StackId id : ready) {
      // A change may have written it again.
      if (parts.journal) parts.journal->remove(id);
      parts.begin_stop(id);
    }
    parts.await_stopped(ready, forced_stop_timeout);
  }
  std::vector<StackId> left;
  for (const StoppingStack& stack : parts.stopping) left.push_back(stack.id);
  if (parts.await_stopped(left, stop_timeout) && parts.stacks.empty()) {
    if (parts.left_placeholders.empty()) ::rmdir((parts.directory / liveness_directory_name).c_str());
    return {};
  }
  const MountName& stuck = parts.stacks.empty() ? parts.stopping.front().name : parts.stacks.back()->plan().mount;
  return fail(fmt::format(
      "{} did not stop: its device or a module has not answered for {}; a store recovers from this as from a crash",
      in_quotes(stuck.text()), to_text(stop_timeout)));
}

}  // namespace weir
