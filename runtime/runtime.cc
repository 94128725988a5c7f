#include "runtime/runtime.hpp"

#include <algorithm>
#include <weir/text.hpp>

#include "runtime/base/json.hpp"
#include "runtime/base/machine_clock.hpp"
#include "runtime/base/random.hpp"
#include "runtime/live/live_stack.hpp"
#include "runtime/memory/access.hpp"
#include "runtime/memory/name_space.hpp"
#include "runtime/queued/queue_table.hpp"
#include "runtime/stack/statistics.hpp"
#include "runtime/ungoverned.hpp"

namespace weir {
namespace {

constexpr size_t most_sponsors = 65536;

/// What a runtime that was killed has left.
void remove_stale_segments(const std::filesystem::path& directory) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{directory, error}) {
    const std::string name = entry.path().filename();
    const size_t name_length = SegmentName{StackId{}, SegmentName::Part::state}.text().size();
    const std::string_view stem = std::string_view{name}.substr(0, name_length);
    if (stem.size() == name_length && stem.starts_with(SegmentName::prefix) &&
        (stem.ends_with(".state") || stem.ends_with(".shape"))) {
      std::filesystem::remove(entry.path(), error);
    }
  }
}

}  // namespace

struct Runtime::Parts {
  using Stacks = std::vector<std::unique_ptr<LiveStack>>;

  [[nodiscard]] Result<Stacks::const_iterator> find(const MountName& name) const {
    const auto found = std::ranges::find(stacks, name, [](const auto& stack) { return stack->plan().mount; });
    if (found != stacks.end()) return found;
    std::vector<std::string> known;
    for (const auto& stack : stacks) known.push_back(stack->plan().mount.text());
    const std::string* meant = closest_word(name.text(), known);
    return fail("no stack is mounted at " + in_quotes(name.text()) +
                    (meant != nullptr ? "; did you mean " + in_quotes(*meant) + "?" : "; `weir ls` lists them"),
                Fault::not_found);
  }

  /// One entry for each stack that `peer` may use.
  template <class Describe>
  [[nodiscard]] Value describe(const Peer& peer, Describe describe_one) const {
    Value list = Value::list();
    for (const auto& stack : stacks) {
      if (may_use(peer, stack->plan().allowed)) list.items.push_back(describe_one(stack->mounted()));
    }
    return list;
  }

  std::filesystem::path directory;
  Namespace names;
  /// Before the stacks, which must stop while it still has its workers.
  std::unique_ptr<QueueTable> queues;
  std::string abstract_name = "weir-" + random_text(24);
  Stacks stacks{};
  UngovernedPrograms ungoverned{};
  /// One token for each set of credentials, however many runs it starts.
  std::map<std::vector<uint32_t>, std::string> tokens{};
  std::map<std::string, Peer, std::less<>> sponsors{};
};

Runtime::Runtime(std::unique_ptr<Parts> parts) : parts_{std::move(parts)} {}

Runtime::~Runtime() { parts_->names.mark_stopped(); }

Result<std::unique_ptr<Runtime>> Runtime::create(const std::filesystem::path& directory, Scope scope,
                                                 QueuedOptions queued) {
  Namespace names = WEIR_TRY(Namespace::open(directory, scope == Scope::daemon));
  if (scope == Scope::daemon) remove_stale_segments(directory);
  auto queues = std::make_unique<QueueTable>(directory, std::move(queued));
  queues->abandon_the_rest();
  return std::unique_ptr<Runtime>{
      new Runtime{std::make_unique<Parts>(Parts{directory, std::move(names), std::move(queues)})}};
}

Result<> Runtime::mount(Plan plan, uint32_t layer) {
  const std::string resolved = resolved_path_of(plan.mount);
  for (const auto& stack : parts_->stacks) {
    const Plan& other = stack->plan();
    if (stack->layer() != layer || other.mount.kind != plan.mount.kind) continue;
    if (other.mount == plan.mount) return fail(in_quotes(plan.mount.text()) + " is already mounted");
    if (other.resolved_path == resolved) {
      return fail(in_quotes(plan.mount.text()) + " is already mounted, as " + in_quotes(other.mount.text()));
    }
  }
  if (parts_->names.is_full()) return fail("a runtime holds at most " + std::to_string(max_stacks) + " stacks");
  Settings settings{.document = to_json(plan.document)};
  auto mounted =
      WEIR_TRY(MountedStack::create(parts_->directory, std::move(plan), layer, machine_clock(), &queues().crew()));
  auto stack = std::make_unique<LiveStack>(std::move(mounted), std::move(settings));
  parts_->names.add(stack->id());
  // A pass for a file that the new stack takes over must not go on being honoured.
  for (const auto& other : parts_->stacks) other->view().recall_leases();
  parts_->stacks.push_back(std::move(stack));
  return {};
}

Result<> Runtime::unmount(const MountName& name) {
  const auto stack = WEIR_TRY(parts_->find(name));
  parts_->names.remove((*stack)->id());
  (*stack)->mounted().release_clients();
  parts_->stacks.erase(stack);
  return {};
}

Result<LiveStack*> Runtime::stack(const Peer& peer, std::string_view name) const {
  const bool is_id = !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
  auto found = std::ranges::find_if(std::as_const(parts_->stacks), [&](const auto& each) {
    return name == (is_id ? std::to_string(uint64_t(each->id())) : each->plan().mount.text());
  });
  if (found == parts_->stacks.cend()) {
    const MountName mount = WEIR_TRY(parse_mount_name(name));
    found = WEIR_TRY(parts_->find(mount));
  }
  if (may_use(peer, (*found)->plan().allowed)) return found->get();
  return fail("permission denied: " + in_quotes(name) + " does not allow this user", Fault::denied);
}

std::vector<LiveStack*> Runtime::stacks(const Peer& peer) const {
  std::vector<LiveStack*> usable;
  for (const auto& each : parts_->stacks) {
    if (may_use(peer, each->plan().allowed)) usable.push_back(each.get());
  }
  return usable;
}

Due Runtime::due() const {
  Due due;
  for (const auto& each : parts_->stacks) due.no_later_than(each->due());
  return due;
}

std::vector<std::string> Runtime::keep_time(const Moment& now, bool was_clock_set) {
  std::vector<std::string> lines;
  for (const auto& each : parts_->stacks) {
    if (!each->due().has_come(now) && !(was_clock_set && each->due().wall != never)) continue;
    const std::string name = printable(each->plan().mount.text());
    const std::optional<Overlay>& overlay = each->settings().overlay;
    const std::string owner = overlay ? in_quotes(overlay->owner) : "";
    if (const Result<> kept = each->keep_time(now); !kept) {
      lines.push_back("cannot bring " + name + " up to date: " + kept.error().text());
    } else if (!owner.empty() && !overlay) {
      lines.push_back(name + " is back at its own settings: the lease of " + owner + " has ended");
    }
  }
  return lines;
}

Value Runtime::list(const Peer& peer) const {
  const auto describe = [](const MountedStack& stack) {
    const Plan& plan = stack.plan();
    Value modules = Value::list();
    for (const PlannedModule& module : plan.modules) {
      modules.items.push_back(Value::map({{"id", module.id}, {"type", module.type->hooks.name}}));
    }
    return Value::map(
        {{"mount", plan.mount.text()}, {"execution", Codec<Execution>::write(plan.execution)}, {"modules", modules}});
  };
  return Value::map({{"stacks", parts_->describe(peer, describe)}});
}

Result<Value> Runtime::statistics(const Peer& peer, const std::optional<MountName>& only) const {
  queues().settle();
  Value statistics;
  if (only) {
    const LiveStack* one = WEIR_TRY(stack(peer, only->text()));
    statistics.add("stacks", Value::list()).items.push_back(statistics_of(one->mounted()));
  } else {
    statistics.add("stacks", parts_->describe(peer, statistics_of));
  }
  statistics.add("ungoverned", parts_->ungoverned.list());
  statistics.add("workers", queues().statistics(peer));
  return statistics;
}

Result<Value> Runtime::join(const Peer& peer) {
  std::vector<uint32_t> credentials = peer.other_groups;
  credentials.insert(credentials.end(), {peer.group, peer.user});
  if (!parts_->tokens.contains(credentials)) {
    if (parts_->tokens.size() == most_sponsors) return fail("too many different users have used this daemon");
    const std::string& token = parts_->tokens[credentials] = random_text(32);
    parts_->sponsors[token] = {.user = peer.user, .group = peer.group, .other_groups = peer.other_groups};
  }
  const auto describe = [](const MountedStack& stack) {
    return Value::map({{"mount", stack.plan().mount.text()}, {"id", std::to_string(uint64_t(stack.id()))}});
  };
  return Value::map({{"socket", abstract_name()},
                     {"token", parts_->tokens[credentials]},
                     {"owner", ::geteuid()},
                     {"stacks", parts_->describe(peer, describe)}});
}

const Peer* Runtime::sponsor_of(std::string_view token) const {
  const auto found = parts_->sponsors.find(token);
  return found != parts_->sponsors.end() ? &found->second : nullptr;
}

const std::string& Runtime::abstract_name() const { return parts_->abstract_name; }
QueueTable& Runtime::queues() const { return *parts_->queues; }
const Segment& Runtime::namespace_segment() const { return parts_->names.segment(); }

Result<Descriptor> Runtime::open_segment(const Peer& peer, std::string_view name) const {
  // The clients of a private runtime write to its namespace, and only they have its token.
  if (name == namespace_file) return namespace_segment().reopen(peer.has_token);
  for (const auto& stack : parts_->stacks) {
    const Allowed& allowed = stack->plan().allowed;
    for (const auto part : {SegmentName::Part::state, SegmentName::Part::shape}) {
      if (name != SegmentName{stack->id(), part}.text()) continue;
      if (peer.has_token || may_use(peer, allowed) || (peer.sponsor != nullptr && may_use(*peer.sponsor, allowed))) {
        return stack->mounted().open_segment(part);
      }
      return fail("permission denied: that stack does not allow this user", Fault::denied);
    }
  }
  return fail("no segment is named " + in_quotes(name), Fault::not_found);
}

bool Runtime::note_ungoverned(const std::string& run, const std::string& program, const std::string& reason) {
  return parts_->ungoverned.note(run, program, reason);
}

}  // namespace weir
