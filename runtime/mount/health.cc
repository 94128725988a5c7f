#include "runtime/mount/health.hpp"

#include "runtime/engine/engine.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

/// A store that is nearly full can switch between full and good many times a second.
constexpr Duration log_interval = 1s;
constexpr Duration stuck_stopping_after = 8s;

Value with_state(Value entry, const char* state, const std::string& cause = {}) {
  entry.add("state", state);
  if (!cause.empty()) entry.add("cause", cause);
  return entry;
}

Value describe(const StackTable& stacks, const LiveStack& stack) {
  const Plan& plan = stack.plan();
  Value modules = Value::list();
  for (const PlannedModule& module : plan.modules) {
    modules.items.push_back(Value::map({{"id", module.id}, {"type", module.type->hooks.name}}));
  }
  Value entry = Value::map(
      {{"mount", plan.mount.text()}, {"execution", Codec<Execution>::write(plan.execution)}, {"modules", modules}});
  const std::shared_ptr<Engine>& engine = stack.mounted().engine();
  const bool is_changing = engine && engine->status().is_changing;
  if (is_changing && stack.mounted().transition()->is_stuck(machine_clock().now())) {
    return with_state(entry, "failed", "a change is stuck: a device or a module does not answer");
  }
  const auto [health, cause] = stacks.health_of(stack);
  if (health == Health::good) return is_changing ? with_state(entry, "changing") : entry;
  return with_state(entry, health == Health::full ? "full" : "failed", cause);
}

}  // namespace

Value list_stacks(const StackTable& stacks, const Peer& peer) {
  Value running = Value::list();
  for (const LiveStack* stack : stacks.usable_by(peer)) running.items.push_back(describe(stacks, *stack));
  std::vector<Value> others;
  for (const PendingStack& stack : stacks.pending) {
    if (!may_use(peer, stack.allowed)) continue;
    const bool is_mounting = stack.cause.empty() || (stack.attempt && stack.attempt->outcome);
    const std::string name = stack.name.path.empty() ? stack.file.native() : stack.name.text();
    others.push_back(with_state(Value::map({{"mount", name}}), is_mounting ? "starting" : "failed", stack.cause));
  }
  for (const StoppingStack& stack : stacks.stopping) {
    if (!may_use(peer, stack.allowed) || stack.task->is_done()) continue;
    const bool is_stuck = stack.transition->stalled_for(machine_clock().now()) > stuck_stopping_after;
    others.push_back(with_state(Value::map({{"mount", stack.name.text()}}), "stopping",
                                is_stuck ? "its device, a module or a stack that it links to does not answer" : ""));
  }
  Value answer = Value::map({{"stacks", running}});
  if (!others.empty()) answer.add("unavailable", Value::list(std::move(others)));
  if (const std::vector<std::string> aside = messages_of_types_set_aside(); !aside.empty()) {
    answer.add("warnings", Value::list({aside.begin(), aside.end()}));
  }
  return answer;
}

void HealthMonitor::poll(RuntimeContext& context, const Moment& now) {
  std::erase_if(histories_, [&](const auto& each) { return context.stacks.find(each.first) == nullptr; });
  LiveStack* to_restart = nullptr;
  for (const auto& stack : context.stacks.running()) {
    const auto [health, cause] = context.stacks.health_of(*stack);
    if (health == Health::good && !histories_.contains(stack->id())) continue;
    History& history = histories_[stack->id()];
    const std::string line =
        health == Health::good ? "" : (health == Health::full ? "is full: " : "has failed: ") + cause;
    if (line != history.logged && now.steady >= history.logged_at + log_interval) {
      context.log("{} {}", printable(stack->plan().mount.text()), line.empty() ? "has recovered" : line);
      history.logged = line;
      history.logged_at = now.steady;
    }
    if (line != history.logged) context.poll_by(history.logged_at + log_interval);
    if (health != Health::needs_restart) continue;
    if (to_restart == nullptr && history.next_restart <= now.steady && !stack->is_changing() && !context.is_stopping) {
      to_restart = stack.get();
      history.back_off = next_back_off(now.steady > history.next_restart + 1min ? 0s : history.back_off);
      history.next_restart = now.steady + history.back_off;
    }
    context.poll_by(std::max(history.next_restart, now.steady + 100ms));
  }
  // This comes last, since stacks may come and go during a restart. If it fails, the stack's health says why.
  if (to_restart != nullptr) std::ignore = to_restart->restart(now);
}

}  // namespace weir
