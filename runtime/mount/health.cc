// The state of each stack, for `weir ls`, the metrics and the log; and restarting a store whose device works again.
#include <fmt/core.h>

#include "guest/shared/machine_clock.hpp"
#include "runtime/mount/runtime_parts.hpp"
#include "runtime/queues/segment_access.hpp"

namespace weir {
namespace {

/// A store that is nearly full can be full and well by turns, many times a second.
constexpr Duration log_interval = 1s;
constexpr Duration stuck_stopping_after = 8s;

const char* state_of(Health health) { return health == Health::full ? "full" : "failed"; }

}  // namespace

std::pair<Health, std::string> Runtime::Parts::health_of(const LiveStack& stack) const {
  std::pair own = stack.mounted().health();
  const StackId linked = stack.mounted().linked_to();
  if (own.first != Health::good || linked == StackId{}) return own;
  const LiveStack* other = find(linked);
  if (other == nullptr)
    return {Health::failed, "the stack that it links to is gone; unmount this one and mount it again"};
  const auto [health, cause] = health_of(*other);
  if (health == Health::good) return own;
  return {health == Health::full ? health : Health::failed,
          fmt::format("in {}: {}", in_quotes(other->plan().mount.text()), cause)};
}

void Runtime::Parts::describe_health(const LiveStack& stack, Value& entry) const {
  const auto [health, cause] = health_of(stack);
  const std::shared_ptr<Engine>& engine = stack.mounted().engine();
  const bool is_changing = engine && engine->is_changing();
  if (is_changing && stack.mounted().transition()->stalled_for(machine_clock().now()) > Transition::stuck_after) {
    entry.add("state", "failed");
    entry.add("cause", "a change is stuck: a device or a module does not answer");
  } else if (health != Health::good) {
    entry.add("state", state_of(health));
    entry.add("cause", cause);
  } else if (is_changing) {
    entry.add("state", "changing");
  }
}

Value Runtime::Parts::unavailable(const Peer& peer) const {
  Value list = Value::list();
  const auto add = [&](const std::string& name, const char* state, const std::string& cause) {
    Value& entry = list.items.emplace_back(Value::map({{"mount", name}, {"state", state}}));
    if (!cause.empty()) entry.add("cause", cause);
  };
  for (const PendingStack& stack : pending) {
    if (!may_use(peer, stack.allowed)) continue;
    const bool is_mounting = stack.cause.empty() || (stack.attempt && stack.attempt->outcome);
    add(stack.name.path.empty() ? stack.file.native() : stack.name.text(), is_mounting ? "starting" : "failed",
        stack.cause);
  }
  for (const StoppingStack& stack : stopping) {
    if (!may_use(peer, stack.allowed) || stack.thread->is_done()) continue;
    const bool is_stuck = stack.transition->stalled_for(machine_clock().now()) > stuck_stopping_after;
    add(stack.name.text(), "stopping",
        is_stuck ? "its device, a module or a stack that it links to does not answer" : "");
  }
  return list;
}

Failure Runtime::Parts::why_unavailable(const PendingStack& stack) {
  const std::string name = in_quotes(stack.name.text());
  return fail(stack.cause.empty() ? fmt::format("{} is still starting", name)
                                  : fmt::format("{} has failed: {}", name, stack.cause));
}

void Runtime::Parts::tend_health(const Moment& now) {
  LiveStack* to_restart = nullptr;
  for (const auto& stack : stacks) {
    const auto [health, cause] = health_of(*stack);
    if (health == Health::good && !ailments.contains(stack->id())) continue;
    Ailment& ailment = ailments[stack->id()];
    const std::string news_of_it =
        health == Health::good ? "" : (health == Health::full ? "is full: " : "has failed: ") + cause;
    if (news_of_it != ailment.logged && now.steady >= ailment.logged_at + log_interval) {
      notes.push_back(fmt::format("{} {}", printable(stack->plan().mount.text()),
                                  news_of_it.empty() ? "has recovered" : news_of_it));
      ailment.logged = news_of_it;
      ailment.logged_at = now.steady;
    }
    if (news_of_it != ailment.logged) next_look = std::min(next_look, ailment.logged_at + log_interval);
    if (health != Health::needs_restart) continue;
    if (to_restart == nullptr && ailment.next_restart <= now.steady && !stack->is_changing() && !is_stopping) {
      to_restart = stack.get();
      ailment.back_off = next_back_off(now.steady > ailment.next_restart + 1min ? 0s : ailment.back_off);
      ailment.next_restart = now.steady + ailment.back_off;
    }
    next_look = std::min(next_look, std::max(ailment.next_restart, now.steady + 100ms));
  }
  // Last, since stacks may come and go meanwhile. If it fails, the stack's health says why.
  if (to_restart != nullptr) std::ignore = to_restart->restart(now);
}

}  // namespace weir
