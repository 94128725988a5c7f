#include "runtime/mount/starter.hpp"

#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/upgrade.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

/// Clients that wait for a stack get a heartbeat this often.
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

/// Mounts a file system that fails every call. Null if FUSE cannot be used; the stack's own start then says why.
std::unique_ptr<VfsDoor> open_guard(VfsDoor::Opener open, const std::string& path) {
  if (open == nullptr) return nullptr;
  auto door = open({path, "", ::geteuid() == 0}, std::make_unique<FailingPort>());
  return door ? std::move(*door) : nullptr;
}

/// For a file that is not valid YAML: a document with its `mount:` line, and each driver whose name is in the file.
Value mount_line_of(const std::filesystem::path& file) {
  const std::string text = '\n' + read_document(file).value_or("");
  const size_t start = text.find("\nmount:");
  if (start == std::string::npos) return {};
  Value document = parse_yaml(text.substr(start, text.find('\n', start + 1) - start)).value_or(Value{});
  Value drivers = Value::list();
  for (const ModuleType* type : module_types()) {
    const bool is_named = type->hooks.role == Role::driver && text.find(type->hooks.name) != std::string::npos;
    if (is_named) drivers.items.push_back(Value::map({{"type", type->hooks.name}}));
  }
  if (document.is_map()) document.set("modules", std::move(drivers));
  return document;
}

/// May wait for any file system, Weir's own included. If the file still has `known_name`, its path is not resolved
/// again, since a guard may be mounted there by now.
StackFile read_stack_file(const std::filesystem::path& file, const MountName& known_name,
                          const std::string& known_path) {
  Result<Value> document = load_yaml(file);
  Value outline = document ? *document : mount_line_of(file);
  Result<MountName> name = name_in(outline);
  if (document && name) {
    note_configured_store(file, may_hold_files(*name, outline) ? outline : Value{});
  } else if (Value last = last_configured_store(file); name_in(last) && (!name || *name == *name_in(last))) {
    name = name_in(last);
    outline = std::move(last);
  }
  std::string path = !name ? "" : (*name == known_name && !known_path.empty() ? known_path : resolved_path_of(*name));
  return {std::move(document), std::move(outline), std::move(path)};
}

/// Whether a try would not have to wait for the stack's file. If it would, this has the file read in the background.
bool is_ready_to_try(PendingStack& stack) {
  if (stack.settings) return true;
  if (!stack.reading.valid()) {
    const auto task = std::make_shared<std::packaged_task<StackFile()>>(
        std::bind_front(read_stack_file, stack.file, stack.name, stack.resolved_path));
    try {
      start_thread("weir-mount", [task] { (*task)(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    stack.reading = task->get_future();
  }
  return stack.reading.wait_for(0s) == std::future_status::ready;
}

}  // namespace

Result<> Starter::mount(Plan plan, uint32_t layer) {
  {
    // The path may lead through a FUSE door.
    const Unlocked unlocked;
    plan.resolved_path = resolved_path_of(plan.mount);
  }
  const std::string name = plan.mount.text();
  const auto failed_stack = [&] {
    PendingStack* found = stacks_.find_pending(name);
    return found != nullptr && !found->cause.empty() ? found : nullptr;
  };
  const auto may_begin = [&] {
    end_attempts();
    stopper_.forget_stopped();
    return !context_.is_upgrading && (failed_stack() == nullptr || !failed_stack()->attempt);
  };
  if (!wait_unlocked(may_begin, 8s)) return fail("an upgrade, or another start of {}, is under way", in_quotes(name));
  if (context_.is_stopping) return fail("the runtime is stopping");

  PendingStack* stack = failed_stack();
  if (stack == nullptr) {
    PendingStack wanted{{new_stack_id(), layer, plan.mount, plan.resolved_path, plan.allowed}};
    wanted.has_vfs = plan.has_vfs;
    wanted.is_expected = false;
    WEIR_TRY(stacks_.check_is_free(wanted));
    stack = &stacks_.add_pending(std::move(wanted));
  } else if (stack->existing && stack->holds_files != plan.holds_files) {
    return fail("{} has failed, and is a stack of another kind; `weir unmount` it first", in_quotes(name));
  } else if (stack->existing) {
    plan = WEIR_TRY(plan_stack(std::move(plan.document), stack->existing->channels));
  }
  const StackId id = stack->id;
  const auto outcome = std::make_shared<std::optional<Result<>>>();
  Settings settings{.document = to_json(plan.document)};
  begin_attempt(*stack, Draft::Planned{std::move(settings), std::move(plan)});
  stack->attempt->outcome = outcome;
  const std::shared_ptr<Transition> transition = stack->attempt->transition;
  wait_unlocked([&] {
    end_attempts();
    return *outcome || transition->is_stuck(machine_clock().now());
  });
  if (*outcome) return **outcome;
  if (failed_stack() == nullptr) stopper_.stop_pending(id);
  return fail("the start of {} is stuck: a device or a module does not answer", in_quotes(name));
}

void Starter::configure(const std::vector<std::filesystem::path>& files) {
  if (recorder_.is_configured || files.empty()) return remove_left_placeholders();
  for (const std::filesystem::path& file : files) {
    std::error_code unknown;
    // The journal may have the stack, from a daemon that was killed before it could record `is_configured`.
    const Result<MountName> name = name_in(load_yaml(file).value_or(Value{}));
    if (name && context_.has_recovered && (stacks_.find(*name) || stacks_.find_pending(name->text()) != nullptr))
      continue;
    stacks_.add_pending({{new_stack_id()}, std::filesystem::absolute(file, unknown)});
  }
  recorder_.is_configured = true;
  recorder_.record();
  start_expected();
  remove_left_placeholders();
}

Result<> Starter::keep_clients_out(PendingStack& stack) {
  if (!stack.holds_files || stack.existing) return {};
  Result<> published = Placeholder::publish(context_.directory, stack.id, stack.resolved_path, stack.allowed);
  if (published) {
    stack.existing = ExistingState{.is_placeholder = true};
    stack.unnamed.reset();
  } else if (!stack.unnamed) {
    stack.unnamed = WEIR_TRY(Placeholder::create({}, stack.id, stack.resolved_path));
  }
  context_.names.add(stack.id);
  remove_left_placeholders(stack.resolved_path);
  return published;
}

/// Those at `path`, or all of them if `path` is empty.
void Starter::remove_left_placeholders(std::string_view path) {
  std::erase_if(context_.left_placeholders, [&](const auto& left) {
    if (!path.empty() && left.second != path) return false;
    context_.names.remove(left.first);
    context_.journal->remove_files_of(left.first);
    return true;
  });
}

void Starter::try_again(PendingStack& stack) {
  Result<Draft::Planned> planned =
      stack.settings ? plan_from_settings(stack) : in_file(stack.file.native(), plan_from_file(stack));
  if (const Result<> kept_out = keep_clients_out(stack); planned && !kept_out) planned = Failure{kept_out.error()};
  begin_attempt(stack, std::move(planned));
}

Result<Draft::Planned> Starter::plan_from_settings(PendingStack& stack) {
  Draft draft{*stack.settings, Moment::now()};
  WEIR_TRY(leave_out_types_set_aside(draft));
  if (draft.is_edited() && stack.cause.empty()) {
    context_.log("{} goes on without the module that is set aside", printable(stack.name.text()));
  }
  draft.expire();
  return std::move(draft).plan(stack.existing ? stack.existing->channels : ChannelIds{});
}

/// Updates the stack's outline from the file, even if no plan can be made from it.
Result<Draft::Planned> Starter::plan_from_file(PendingStack& stack) {
  const StackFile file =
      stack.reading.valid() ? stack.reading.get() : read_stack_file(stack.file, stack.name, stack.resolved_path);
  StackOutline outline{.id = stack.id, .resolved_path = file.resolved_path};
  outline.read(file.outline);
  Result<Plan> plan = file.document.and_then([](const Value& each) { return plan_stack(each); });
  if (plan) std::tie(outline.holds_files, outline.has_vfs) = std::pair{plan->holds_files, plan->has_vfs};

  if (!outline.name.path.empty()) {
    WEIR_TRY(stacks_.check_is_free(outline));
    if (stack.has_segments() && (outline.resolved_path != stack.resolved_path || !outline.holds_files)) {
      // The file no longer means a store at that path.
      context_.names.remove(stack.id);
      context_.journal->remove_files_of(stack.id);
      stack.existing.reset();
      stack.unnamed.reset();
    }
    if (outline.resolved_path != stack.resolved_path) stack.guard.reset();
    static_cast<StackOutline&>(stack) = outline;
  }
  if (!plan) return Failure{plan.error()};
  for (Error warning : stack.cause.empty() ? plan->warnings : Warnings{}) {
    warning.file = stack.file;
    context_.notes.push_back(warning.text_as_warning());
  }
  Settings settings{.document = to_json(plan->document)};
  return Draft::Planned{std::move(settings), std::move(*plan)};
}

/// An attempt is made even with no plan, since the path may still need its guard.
void Starter::begin_attempt(PendingStack& stack, Result<Draft::Planned> planned) {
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
  const StartOptions options{stack.id, attempt.transition, stack.has_run, stack.file, &attempt.guard, stack.existing};
  const std::string guarded = stack.has_vfs && stack.is_expected ? stack.resolved_path : "";
  const auto work = [this, &attempt, plan, options, guarded, layer = stack.layer] {
    const auto guard = [&] {
      if (!guarded.empty() && !attempt.guard) attempt.guard = open_guard(stacks_.lookup.open_vfs_door, guarded);
    };
    try {
      // The mount that a killed daemon has left fails every call already.
      if (!options.has_run) guard();
      if (plan) {
        attempt.mounted = MountedStack::create(context_.directory, std::move(*plan), layer, machine_clock(),
                                               &context_.queues.pool(), &stacks_.lookup, options);
      }
      if (!attempt.mounted) guard();
    } catch (const std::exception& error) {
      attempt.mounted = fail("internal error: {}", printable(error.what()));
    }
  };
  const bool may_wait = stack.has_vfs || (plan && plan->has_engine);
  attempt.task.emplace(work, context_.wake_event, may_wait);
  if (may_wait) context_.poll_by(attempt.began + heartbeat_interval);
}

void Starter::end_attempts() {
  bool has_started_file = false;
  for (auto stack = stacks_.pending.begin(); stack != stacks_.pending.end();) {
    const bool has_ended = stack->attempt && stack->attempt->task->is_done() && end_attempt(*stack);
    has_started_file = has_started_file || (has_ended && !stack->file.empty());
    stack = has_ended ? stacks_.pending.erase(stack) : std::next(stack);
  }
  if (has_started_file) recorder_.record();
}

/// Returns true if the stack is no longer pending.
bool Starter::end_attempt(PendingStack& stack) {
  const std::unique_ptr<PendingStack::Attempt> attempt = std::move(stack.attempt);
  stack.guard = std::move(attempt->guard);
  if (!attempt->mounted) {
    if (attempt->outcome) *attempt->outcome = Failure{attempt->mounted.error()};
    if (stack.is_expected) note_failure(stack, attempt->mounted.error(), machine_clock().now() - attempt->began);
    return !stack.is_expected;
  }
  const Journal* journal = context_.journal ? &*context_.journal : nullptr;
  LiveStack& live =
      stacks_.add(std::make_unique<LiveStack>(std::move(*attempt->mounted), std::move(attempt->settings), journal));
  Result<> recorded = live.record();
  if (!recorded && !stack.is_expected) {
    stopper_.stop_running(stack.id);
  } else {
    recorder_.is_behind = recorder_.is_behind || !std::exchange(recorded, {});
    if (context_.sampler) context_.sampler->add(live, machine_clock().now());
    context_.names.add(stack.id);
    // A lease for a file that the new stack takes over must not be spent any more.
    for (const auto& other : stacks_.running()) other->view().recall_leases();
    if (stack.has_run) context_.queues.recover(live.mounted().for_queues());
  }
  // A pending stack may have been waiting to link to this one.
  for (PendingStack& other : stacks_.pending) other.next_try = std::min(other.next_try, machine_clock().now());
  if (attempt->outcome) {
    *attempt->outcome = recorded;
    return true;
  }
  const std::string name = printable(stack.name.text());
  for (const std::string& note : live.mounted().take_notes()) context_.log("{}: {}", name, note);
  context_.notes.push_back(stack.has_run ? fmt::format("recovered {}", name)
                                         : fmt::format("mounted {} from {}", name, printable(stack.file.native())));
  return true;
}

void Starter::note_failure(PendingStack& stack, const Error& error, Duration spent) {
  const auto is_earlier_and_starting = [&](const PendingStack& other) {
    return other.id < stack.id && other.cause.empty();
  };
  if (error.fault == Fault::not_found && stack.cause.empty() &&
      std::ranges::any_of(stacks_.pending, is_earlier_and_starting)) {
    // It links to a stack that has yet to start.
    stack.next_try = machine_clock().now() + heartbeat_interval;
    return;
  }
  stack.back_off = next_back_off(stack.back_off);
  // A long recovery that fails must not keep the device busy all the time.
  stack.next_try = machine_clock().now() + std::max(stack.back_off, std::min<Duration>(spent, 1min));
  if (!stack.settings && stack.file.empty()) stack.next_try = Instant::max();
  if (std::exchange(stack.cause, error.text()) == error.text()) return;
  const std::string name = stack.name.path.empty() ? "a stack" : printable(stack.name.text());
  context_.log("{} has failed: {}{}", name, stack.has_run ? "cannot recover it: " : "not mounted: ", stack.cause);
}

void Starter::start_expected() {
  const Instant deadline = std::chrono::steady_clock::now() + usual_start;
  for (PendingStack& stack : stacks_.pending) {
    if (!stack.attempt && stack.cause.empty()) stack.next_try = Instant::min();
  }
  // One by one, since a stack may link to an earlier one.
  const auto is_untried = [](const PendingStack& stack) { return stack.next_try == Instant::min(); };
  for (auto stack = std::ranges::find_if(stacks_.pending, is_untried); stack != stacks_.pending.end();
       stack = std::ranges::find_if(stacks_.pending, is_untried)) {
    stack->next_try = {};
    try_again(*stack);
    const auto has_ended = [&] {
      context_.names.heartbeat();
      context_.queues.heartbeat_waiting(stack->id);
      return stack->attempt->task->is_done();
    };
    wait_unlocked(has_ended, deadline - std::chrono::steady_clock::now());
    end_attempts();
  }
  if (!stacks_.pending.empty() || recorder_.is_behind) context_.wake();
}

void Starter::poll(Instant now) {
  end_attempts();
  for (PendingStack& stack : stacks_.pending) {
    const bool is_due = !stack.attempt && stack.next_try <= now && !context_.is_upgrading && !context_.is_stopping;
    if (is_due && is_ready_to_try(stack)) try_again(stack);
    context_.poll_by(stack.attempt || stack.next_try <= now ? now + heartbeat_interval : stack.next_try);
    const bool is_stuck = stack.attempt && stack.attempt->transition->is_stuck(now);
    if (is_stuck && stack.is_expected) {
      note_failure(stack, {"its start is stuck: a device or a module does not answer"});
    } else if (stack.has_run &&
               (stack.cause.empty() || (stack.attempt && now - stack.attempt->began >= heartbeat_interval))) {
      // A try that fails at once is no reason for a client to go on waiting.
      context_.queues.heartbeat_waiting(stack.id);
    }
  }
}

}  // namespace weir
