#include "runtime/mount/stack_table.hpp"

#include "base/fields.hpp"
#include "base/messages.hpp"

namespace weir {

StackOutline StackOutline::of(const LiveStack& stack) {
  const Plan& plan = stack.plan();
  return {stack.id(), stack.layer(), plan.mount, plan.resolved_path, plan.allowed, plan.holds_files, plan.has_vfs};
}

void StackOutline::read(const Value& document) {
  const Result<MountName> found = name_in(document);
  if (!found) return;
  name = *found;
  if (resolved_path.empty()) resolved_path = resolved_path_of(name);
  holds_files = may_hold_files(name, document);
  has_vfs = name.kind == Kind::file && field_of(document, "vfs").text == "true";
  Warnings none;
  Result<AllowOptions> allow = Codec<AllowOptions>::read(field_of(document, "allow"), none);
  allowed = allow ? resolve_allowed(*allow, none) : Allowed{.everyone = true, .users = {}, .groups = {}};
}

Result<MountName> name_in(const Value& document) { return parse_mount_name(field_of(document, "mount").text); }

bool may_hold_files(const MountName& name, const Value& document) {
  const auto passes_on = [](const Value& module) {
    const Result<const ModuleType*> type = module.is_map() ? type_of(module) : fail("");
    return type && (*type)->hooks.role == Role::driver && (*type)->runs_inline;
  };
  return name.kind == Kind::file && std::ranges::none_of(field_of(document, "modules").items, passes_on);
}

Failure PendingStack::why_unavailable() const {
  return fail(in_quotes(name.text()) + (cause.empty() ? " is still starting" : " has failed: " + cause));
}

std::vector<LiveStack*> StackTable::usable_by(const Peer& peer) const {
  std::vector<LiveStack*> usable;
  for (const auto& stack : running_) {
    if (may_use(peer, stack->plan().allowed)) usable.push_back(stack.get());
  }
  return usable;
}

std::vector<StackOutline> StackTable::outlines() const {
  std::vector<StackOutline> all;
  for (const auto& stack : running_) all.push_back(StackOutline::of(*stack));
  for (const StackOutline& stack : pending) {
    if (!stack.name.path.empty()) all.push_back(stack);
  }
  return all;
}

Result<LiveStack*> StackTable::find(const MountName& name) const {
  for (const auto& stack : running_) {
    if (stack->plan().mount == name) return stack.get();
  }
  std::vector<std::string> known;
  for (const auto& stack : running_) known.push_back(stack->plan().mount.text());
  const std::string* meant = closest_word(name.text(), known);
  const std::string hint =
      meant != nullptr ? fmt::format("did you mean {}?", in_quotes(*meant)) : "`weir ls` lists them";
  return fail(Fault::not_found, "no stack is mounted at {}; {}", in_quotes(name.text()), hint);
}

LiveStack* StackTable::find(StackId id) const {
  const auto found = std::ranges::find(running_, id, &LiveStack::id);
  return found != running_.end() ? found->get() : nullptr;
}

PendingStack* StackTable::find_pending(std::string_view name) {
  if (pending.empty()) return nullptr;
  const Result<MountName> mount = parse_mount_name(name);
  for (PendingStack& stack : pending) {
    if (mount ? stack.name == *mount : name == id_text(stack.id)) return &stack;
  }
  return nullptr;
}

Result<> StackTable::check_is_free(const StackOutline& wanted) const {
  const std::string name = in_quotes(wanted.name.text());
  size_t count = 0;
  for (const StackOutline& other : outlines()) {
    if (other.id == wanted.id) continue;
    ++count;
    if (other.layer != wanted.layer || other.name.kind != wanted.name.kind) continue;
    if (other.name == wanted.name) return fail("{} is already mounted", name);
    if (other.resolved_path != wanted.resolved_path) continue;
    return fail("{} is already mounted, as {}", name, in_quotes(other.name.text()));
  }
  for (const StoppingStack& other : stopping) {
    if (other.has_vfs && other.name == wanted.name) return fail(name + " is still stopping; see `weir ls`");
  }
  return count < max_stacks ? Result<>{} : fail("a runtime holds at most {} stacks", max_stacks);
}

std::pair<Health, std::string> StackTable::health_of(const LiveStack& stack) const {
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

LiveStack& StackTable::add(std::unique_ptr<LiveStack> stack) {
  const std::lock_guard lock{lookup.mutex};
  const auto later = std::ranges::upper_bound(running_, stack->id(), {}, &LiveStack::id);
  return **running_.insert(later, std::move(stack));
}

std::unique_ptr<LiveStack> StackTable::remove(StackId id) {
  const std::lock_guard lock{lookup.mutex};
  const auto place = std::ranges::find(running_, id, &LiveStack::id);
  std::unique_ptr<LiveStack> stack = std::move(*place);
  running_.erase(place);
  return stack;
}

PendingStack& StackTable::add_pending(PendingStack stack) {
  const auto later = std::ranges::find_if(pending, [&](const PendingStack& other) { return other.id > stack.id; });
  return *pending.insert(later, std::move(stack));
}

}  // namespace weir
