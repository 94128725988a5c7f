// Mounting a stack: for an operator, from the journal, or from the configuration folder. The modules start on a thread
// of their own. A stack of the last two kinds that cannot start is kept, keeps clients out of its path, and is tried
// again.
#include <fmt/core.h>

#include "base/json.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/runtime_parts.hpp"
#include "runtime/mount/stack_environment.hpp"

namespace weir {
namespace {

/// Calls that wait for a stack are shown a sign of life this often.
constexpr Duration heartbeat_interval = 200ms;
/// Most stacks start within this, and are then running when the first call is answered.
constexpr Duration usual_start = 1s;

class FailingPort final : public DoorPort {
 public:
  void send(const Request& request, Reply reply, void* argument) override {
    Request ended = request;
    ended.result = -ENOTCONN;
    reply(argument, ended);
  }
  int64_t call(const Request& /*request*/) override { return -ENOTCONN; }
  int64_t ask(const Request& /*request*/, const std::function<int64_t()>& /*own_call*/) override { return -ENOTCONN; }
  bool allows(const Caller& /*caller*/) override { return true; }
};

/// Null where FUSE cannot be had, in which case the stack itself will say why.
std::unique_ptr<VfsDoor> open_guard(VfsDoor::Opener open, const std::string& path) {
  if (open == nullptr) return nullptr;
  auto door = open({path, "", ::geteuid() == 0}, std::make_unique<FailingPort>());
  return door ? std::move(*door) : nullptr;
}

}  // namespace

const PendingStack* Runtime::Parts::find_pending(std::string_view name) const {
  if (pending.empty()) return nullptr;
  const Result<MountName> mount = parse_mount_name(name);
  const auto found = std::ranges::find_if(pending, [&](const PendingStack& each) {
    return mount ? each.name == *mount : name == std::to_string(uint64_t(each.id));
  });
  return found != pending.end() ? &*found : nullptr;
}

bool Runtime::is_starting(std::string_view name) const {
  const auto has_not_failed = [](const PendingStack& stack) { return stack.is_expected && stack.cause.empty(); };
  if (name.empty()) return std::ranges::any_of(parts_->pending, has_not_failed);
  const PendingStack* stack = parts_->find_pending(name);
  return stack != nullptr && has_not_failed(*stack);
}

Result<> Runtime::Parts::check_is_free(const PendingStack& wanted) const {
  const std::string name = in_quotes(wanted.name.text());
  const auto check = [&](const MountName& other, const std::string& resolved, uint32_t layer) -> Result<> {
    if (layer != wanted.layer || other.kind != wanted.name.kind) return {};
    if (other == wanted.name) return fail(fmt::format("{} is already mounted", name));
    if (resolved == wanted.resolved_path)
      return fail(fmt::format("{} is already mounted, as {}", name, in_quotes(other.text())));
    return {};
  };
  for (const auto& other : stacks) WEIR_TRY(check(other->plan().mount, other->plan().resolved_path, other->layer()));
  size_t count = stacks.size();
  for (const PendingStack& other : pending) {
    if (other.id == wanted.id || other.name.path.empty()) continue;
    WEIR_TRY(check(other.name, other.resolved_path, other.layer));
    ++count;
  }
  for (const StoppingStack& other : stopping) {
    if (other.has_vfs && other.name == wanted.name)
      return fail(fmt::format("{} is still stopping; see `weir ls`", name));
  }
  if (count >= max_stacks) return fail(fmt::format("a runtime holds at most {} stacks", max_stacks));
  return {};
}

PendingStack& Runtime::Parts::add_pending(PendingStack stack) {
  const auto later = std::ranges::find_if(pending, [&](const PendingStack& other) { return other.id > stack.id; });
  return *pending.insert(later, std::move(stack));
}

Result<> Runtime::mount(Plan plan, uint32_t layer) {
  Parts& parts = *parts_;
  {
    // The path may lead through a FUSE door.
    const Unlocked unlocked;
    plan.resolved_path = resolved_path_of(plan.mount);
  }
  const std::string name = plan.mount.text();
  const auto failed_stack = [&] {
    const PendingStack* found = parts.find_pending(name);
    return found != nullptr && !found->cause.empty() ? const_cast<PendingStack*>(found) : nullptr;
  };
  const auto may_begin = [&] {
    parts.end_attempts();
    parts.forget_stopped();
    return !parts.is_upgrading && (failed_stack() == nullptr || !failed_stack()->attempt);
  };
  if (!wait_unlocked(may_begin, 8s))
    return fail(fmt::format("an upgrade, or another start of {}, is under way", in_quotes(name)));
  if (parts.is_stopping) return fail("the runtime is stopping");

  PendingStack* stack = failed_stack();
  if (stack == nullptr) {
    PendingStack wanted{.id = new_stack_id(),
                        .layer = layer,
                        .name = plan.mount,
                        .resolved_path = plan.resolved_path,
                        .allowed = plan.allowed,
                        .has_vfs = plan.has_vfs,
                        .is_expected = false};
    WEIR_TRY(parts.check_is_free(wanted));
    stack = &parts.add_pending(std::move(wanted));
  } else if (stack->remains && stack->holds_files != plan.holds_files) {
    return fail(fmt::format("{} has failed, and is a stack of another kind; `weir unmount` it first", in_quotes(name)));
  } else if (stack->remains) {
    plan = WEIR_TRY(plan_stack(std::move(plan.document), stack->remains->channels));
  }
  const StackId id = stack->id;
  const auto outcome = std::make_shared<std::optional<Result<>>>();
  Settings settings{.document = to_json(plan.document)};
  parts.begin_attempt(*stack, Draft::Planned{std::move(settings), std::move(plan)});
  stack->attempt->outcome = outcome;
  const std::shared_ptr<Transition> transition = stack->attempt->transition;
  wait_unlocked([&] {
    parts.end_attempts();
    return *outcome || transition->stalled_for(machine_clock().now()) > Transition::stuck_after;
  });
  if (*outcome) return **outcome;
  if (failed_stack() == nullptr) parts.drop_pending(id);
  return fail(fmt::format("the start of {} is stuck: a device or a module does not answer", in_quotes(name)));
}

Result<> Runtime::Parts::keep_clients_out(PendingStack& stack) {
  if (!stack.holds_files || stack.remains) return {};
  Result<> published = Placeholder::publish(directory, stack.id, stack.resolved_path, stack.allowed);
  if (published) {
    stack.remains = {stack.id, stack.layer, {}, {}, true};
    stack.unnamed.reset();
  } else if (!stack.unnamed) {
    stack.unnamed = WEIR_TRY(Placeholder::unnamed(stack.id, stack.resolved_path));
  }
  names.add(stack.id);
  remove_left_placeholders(stack.resolved_path);
  return published;
}

bool Runtime::Parts::is_ready_to_try(PendingStack& stack) {
  if (stack.settings) return true;
  if (!stack.reading.valid()) {
    const auto task = std::make_shared<std::packaged_task<StackFile()>>(
        std::bind_front(StackFile::read, stack.file, stack.name, stack.resolved_path));
    try {
      start_thread("weir-mount", [task] { (*task)(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    stack.reading = task->get_future();
  }
  return stack.reading.wait_for(0s) == std::future_status::ready;
}

void Runtime::Parts::try_again(PendingStack& stack) {
  Result<Draft::Planned> planned = plan_again(stack);
  if (const Result<> kept_out = keep_clients_out(stack); planned && !kept_out) planned = Failure{kept_out.error()};
  begin_attempt(stack, std::move(planned));
}

/// Also with no plan, since the path may still need its guard.
void Runtime::Parts::begin_attempt(PendingStack& stack, Result<Draft::Planned> planned) {
  stack.attempt = std::make_unique<PendingStack::Attempt>();
  PendingStack::Attempt& attempt = *stack.attempt;
  attempt.began = machine_clock().now();
  attempt.transition->advanced_at = attempt.began;
  attempt.guard = std::move(stack.guard);
  std::shared_ptr<Plan> plan;
  if (planned) {
    attempt.settings = std::move(planned->settings);
    plan = std::make_shared<Plan>(std::move(planned->plan));
    plan->resolved_path = stack.resolved_path;
  } else {
    attempt.mounted = Failure{planned.error()};
  }
  const StartOptions options{stack.id, attempt.transition, stack.has_run, stack.file, &attempt.guard};
  const std::string guarded = stack.has_vfs && stack.is_expected ? stack.resolved_path : "";
  const auto start = [this, plan, options, remains = stack.remains, layer = stack.layer] {
    if (!remains) {
      return MountedStack::create(directory, std::move(*plan), layer, machine_clock(), &queues->pool(), &lookup,
                                  options);
    }
    return MountedStack::recover(directory, *remains, std::move(*plan), machine_clock(), &queues->pool(), &lookup,
                                 options);
  };
  // The mount that a killed daemon has left fails every call already.
  const bool guards_at_once = !stack.has_run;
  const auto work = [&attempt, has_plan = plan != nullptr, start, guarded, guards_at_once,
                     open_vfs_door = lookup.open_vfs_door] {
    const auto guard = [&] {
      if (!guarded.empty() && !attempt.guard) attempt.guard = open_guard(open_vfs_door, guarded);
    };
    try {
      if (guards_at_once) guard();
      if (has_plan) attempt.mounted = start();
      if (!attempt.mounted) guard();
    } catch (const std::exception& error) {
      attempt.mounted = fail(fmt::format("internal error: {}", printable(error.what())));
    }
  };
  const bool may_wait = stack.has_vfs || (plan && plan->execution == Execution::queued);
  attempt.thread.emplace(
      work, [this] { notify(); }, may_wait);
  if (may_wait) next_look = std::min(next_look, attempt.began + heartbeat_interval);
}

void Runtime::Parts::end_attempts() {
  bool has_started_file = false;
  for (auto stack = pending.begin(); stack != pending.end();) {
    const bool has_ended = stack->attempt && stack->attempt->thread->is_done() && end_attempt(*stack);
    has_started_file = has_started_file || (has_ended && !stack->file.empty());
    stack = has_ended ? pending.erase(stack) : std::next(stack);
  }
  if (has_started_file) record();
}

bool Runtime::Parts::end_attempt(PendingStack& stack) {
  const std::unique_ptr<PendingStack::Attempt> attempt = std::move(stack.attempt);
  stack.guard = std::move(attempt->guard);
  if (!attempt->mounted) {
    if (attempt->outcome) *attempt->outcome = Failure{attempt->mounted.error()};
    if (stack.is_expected) note_failure(stack, attempt->mounted.error(), machine_clock().now() - attempt->began);
    return !stack.is_expected;
  }
  auto started = std::make_unique<LiveStack>(std::move(*attempt->mounted), std::move(attempt->settings), recorder());
  LiveStack& live = *started;
  {
    const std::lock_guard lock{lookup.mutex};
    stacks.insert(std::ranges::upper_bound(stacks, stack.id, {}, &LiveStack::id), std::move(started));
  }
  Result<> recorded = live.record();
  if (!recorded && !stack.is_expected) {
    begin_stop(stack.id);
  } else {
    is_journal_behind = is_journal_behind || !std::exchange(recorded, {});
    names.add(stack.id);
    // A pass for a file that the new stack takes over must not go on being honoured.
    for (const auto& other : stacks) other->view().recall_leases();
    if (stack.has_run) queues->recover(live.mounted().for_queues());
  }
  // Another may have been waiting to link to this one.
  for (PendingStack& other : pending) other.next_try = std::min(other.next_try, machine_clock().now());
  if (attempt->outcome) {
    *attempt->outcome = recorded;
    return true;
  }
  const std::string name = printable(stack.name.text());
  for (const std::string& note : live.mounted().take_notes()) notes.push_back(fmt::format("{}: {}", name, note));
  notes.push_back(stack.has_run ? fmt::format("took up {}", name)
                                : fmt::format("mounted {} from {}", name, printable(stack.file.native())));
  return true;
}

void Runtime::Parts::note_failure(PendingStack& stack, const Error& error, Duration spent) {
  const auto is_earlier_and_starting = [&](const PendingStack& other) {
    return other.id < stack.id && other.cause.empty();
  };
  if (error.fault == Fault::not_found && stack.cause.empty() && std::ranges::any_of(pending, is_earlier_and_starting)) {
    // It links to a stack that has yet to start.
    stack.next_try = machine_clock().now() + heartbeat_interval;
    return;
  }
  stack.back_off = next_back_off(stack.back_off);
  // A long recovery that fails must not keep the device busy for good.
  stack.next_try = machine_clock().now() + std::max(stack.back_off, std::min<Duration>(spent, 1min));
  if (!stack.settings && stack.file.empty()) stack.next_try = Instant::max();
  if (std::exchange(stack.cause, error.text()) == error.text()) return;
  const std::string name = stack.name.path.empty() ? "a stack" : printable(stack.name.text());
  notes.push_back(
      fmt::format("{} has failed: {}{}", name, stack.has_run ? "cannot take it up: " : "not mounted: ", stack.cause));
}

void Runtime::Parts::start_expected() {
  const Instant deadline = std::chrono::steady_clock::now() + usual_start;
  for (PendingStack& stack : pending) {
    if (!stack.attempt && stack.cause.empty()) stack.next_try = Instant::min();
  }
  // One by one, since a stack may link to an earlier one.
  const auto is_untried = [](const PendingStack& stack) { return stack.next_try == Instant::min(); };
  for (auto stack = std::ranges::find_if(pending, is_untried); stack != pending.end();
       stack = std::ranges::find_if(pending, is_untried)) {
    stack->next_try = {};
    try_again(*stack);
    const auto has_ended = [&] {
      names.heartbeat();
      queues->heartbeat_waiting(stack->id);
      return stack->attempt->thread->is_done();
    };
    wait_unlocked(has_ended, deadline - std::chrono::steady_clock::now());
    end_attempts();
  }
  if (!pending.empty() || is_journal_behind) notify();
}

void Runtime::Parts::tend_pending(Instant now) {
  end_attempts();
  for (PendingStack& stack : pending) {
    const bool is_due = !stack.attempt && stack.next_try <= now && !is_upgrading && !is_stopping;
    if (is_due && is_ready_to_try(stack)) try_again(stack);
    next_look = std::min(next_look, stack.attempt || stack.next_try <= now ? now + heartbeat_interval : stack.next_try);
    const bool is_stuck = stack.attempt && stack.attempt->transition->stalled_for(now) > Transition::stuck_after;
    if (is_stuck && stack.is_expected) {
      note_failure(stack, {"its start is stuck: a device or a module does not answer"}, {});
    } else if (stack.has_run &&
               (stack.cause.empty() || (stack.attempt && now - stack.attempt->began >= heartbeat_interval))) {
      // A try that fails at once is no reason for a client to go on waiting.
      queues->heartbeat_waiting(stack.id);
    }
  }
  if (!is_journal_behind) return;
  const bool has_all = std::ranges::all_of(stacks, [](const auto& stack) { return stack->record().has_value(); });
  is_journal_behind = !has_all;
  record(true);
  if (is_journal_behind) next_look = std::min(next_look, now + 1s);
}

}  // namespace weir
