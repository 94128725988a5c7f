#include "runtime/runtime.hpp"

#include <fcntl.h>

#include <algorithm>
#include <weir/text.hpp>

#include "runtime/base/json.hpp"
#include "runtime/base/machine_clock.hpp"
#include "runtime/base/random.hpp"
#include "runtime/base/unix_socket.hpp"
#include "runtime/base/yaml.hpp"
#include "runtime/live/declared_jobs.hpp"
#include "runtime/live/journal.hpp"
#include "runtime/live/upgrade.hpp"
#include "runtime/memory/access.hpp"
#include "runtime/memory/name_space.hpp"
#include "runtime/queued/queue_table.hpp"
#include "runtime/stack/neighbourhood.hpp"
#include "runtime/stack/registry.hpp"
#include "runtime/stack/statistics.hpp"
#include "runtime/ungoverned.hpp"

namespace weir {
namespace {

constexpr size_t most_sponsors = 65536;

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

  [[nodiscard]] LiveStack::Recorder recorder() const {
    if (!journal) return {};
    return [this](const LiveStack& stack) { return journal->write(stack); };
  }

  /// `credentials` are the other groups, the group and the user.
  void add_sponsor(const std::vector<uint32_t>& credentials, const std::string& token) {
    tokens[credentials] = token;
    sponsors[token] = {.user = credentials.back(),
                       .group = credentials.end()[-2],
                       .other_groups = {credentials.begin(), credentials.end() - 2}};
  }

  /// What programs have in their environment stays good across a restart.
  [[nodiscard]] Result<> record() const {
    if (!journal) return {};
    Value record = Value::map({{"socket", abstract_name}, {"is_configured", is_configured}});
    Value& all = record.add("tokens", Value::map());
    for (const auto& [credentials, token] : tokens)
      all.add(token, Value::list({credentials.begin(), credentials.end()}));
    return journal->write_runtime(std::move(record));
  }

  void take_up_runtime(const Value& record) {
    // Anybody may have taken the name meanwhile. Clients then find the daemon by its directory.
    if (listen_abstract(text_at(record, "socket"))) abstract_name = text_at(record, "socket");
    is_configured = text_at(record, "is_configured") == "true";
    const Value* all = record.find("tokens");
    for (const Value& token : all != nullptr ? std::span{all->items} : std::span<const Value>{}) {
      Warnings none;
      const auto credentials = Codec<std::vector<uint32_t>>::read(token, none);
      if (credentials && credentials->size() >= 2) add_sponsor(*credentials, token.key);
    }
  }

  Result<> take_up_stack(Journal::Entry entry) {
    Draft draft{std::move(entry.settings), Moment::now()};
    const std::string name = printable(text_at(draft.document(), "mount"));
    const auto take_up = [&]() -> Result<> {
      WEIR_TRY(leave_out_types_set_aside(draft));
      if (draft.is_edited()) recovery_notes.push_back(name + " goes on without the module that is set aside");
      draft.expire();
      auto [settings, plan] = WEIR_TRY(std::move(draft).plan(entry.channels));
      MountedStack::Remains remains{entry.id, entry.layer, std::move(entry.placement), std::move(entry.channels)};
      auto mounted = WEIR_TRY(MountedStack::take_up(directory, std::move(remains), std::move(plan), machine_clock(),
                                                    &queues->crew(), &neighbourhood));
      stacks.push_back(std::make_unique<LiveStack>(std::move(mounted), std::move(settings), recorder()));
      return {};
    };
    WEIR_TRY(in_file(name, take_up()));
    std::ignore = stacks.back()->record();
    queues->take_up(stacks.back()->mounted());
    recovery_notes.push_back("took up " + name);
    return {};
  }

  void recover() {
    const Value earlier = journal->read_runtime();
    if (earlier.is_null()) forget_libraries(directory);
    if (!earlier.is_null()) take_up_runtime(earlier);
    recovery_notes = take_up_libraries(directory);
    std::vector<Result<Journal::Entry>> entries = journal->read_stacks();
    // In the order of mounting, so that a link finds its stack.
    std::ranges::sort(entries, {}, [](const auto& entry) { return entry ? entry->id : StackId{}; });
    for (Result<Journal::Entry>& entry : entries) {
      const Result<> taken = entry ? take_up_stack(std::move(*entry)) : Failure{entry.error()};
      if (!taken) recovery_notes.push_back("cannot take up " + taken.error().text());
    }
  }

  std::filesystem::path directory;
  Namespace names;
  /// Before the stacks, which must stop while it still has its workers.
  std::unique_ptr<QueueTable> queues;
  std::string abstract_name = "weir-" + random_text(24);
  Neighbourhood neighbourhood{};
  Stacks stacks{};
  UngovernedPrograms ungoverned{};
  DeclaredJobs declared_jobs{};
  /// One token for each set of credentials, however many runs it starts.
  std::map<std::vector<uint32_t>, std::string> tokens{};
  std::map<std::string, Peer, std::less<>> sponsors{};
  /// A daemon has one.
  std::optional<Journal> journal{};
  std::vector<std::string> recovery_notes{};
  bool is_configured = false;
};

Runtime::Runtime(std::unique_ptr<Parts> parts) : parts_{std::move(parts)} {}

Runtime::~Runtime() {
  parts_->names.mark_stopped();
  if (parts_->journal) {
    for (const auto& each : parts_->stacks) parts_->journal->remove(each->id());
    parts_->journal->remove_runtime();
    forget_libraries(parts_->directory);
  }
  // Last first: a stack may link to an earlier one.
  while (!parts_->stacks.empty()) parts_->stacks.pop_back();
  ::rmdir((parts_->directory / tethers_name).c_str());
}

Result<std::unique_ptr<Runtime>> Runtime::create(const std::filesystem::path& directory, Scope scope,
                                                 QueuedOptions queued) {
  Namespace names = WEIR_TRY(Namespace::open(directory, scope == Scope::daemon));
  auto parts = std::make_unique<Parts>(
      Parts{directory, std::move(names), std::make_unique<QueueTable>(directory, std::move(queued))});
  const auto find = [all = parts.get()](const std::string& name) -> Result<const MountedStack*> {
    const MountName mount = WEIR_TRY(parse_mount_name(name));
    return &(*WEIR_TRY(all->find(mount)))->mounted();
  };
  parts->neighbourhood = {find, scope == Scope::daemon, scope == Scope::inspection};
  if (scope == Scope::daemon) {
    parts->journal.emplace(directory);
    parts->recover();
  }
  std::vector<StackId> ids;
  for (const auto& each : parts->stacks) ids.push_back(each->id());
  parts->names.keep_only(ids);
  parts->queues->abandon_the_rest();
  if (parts->journal) parts->journal->remove_all_but(ids);
  if (const Result<> recorded = parts->record(); !recorded) parts->recovery_notes.push_back(recorded.error().text());
  return std::unique_ptr<Runtime>{new Runtime{std::move(parts)}};
}

const std::vector<std::string>& Runtime::recovery_notes() const { return parts_->recovery_notes; }
bool Runtime::is_configured() const { return parts_->is_configured; }

void Runtime::mark_configured() {
  parts_->is_configured = true;
  std::ignore = parts_->record();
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
  auto mounted = WEIR_TRY(MountedStack::create(parts_->directory, std::move(plan), layer, machine_clock(),
                                               &queues().crew(), &parts_->neighbourhood));
  auto stack = std::make_unique<LiveStack>(std::move(mounted), std::move(settings), parts_->recorder());
  WEIR_TRY(stack->record());
  parts_->names.add(stack->id());
  // A pass for a file that the new stack takes over must not go on being honoured.
  for (const auto& other : parts_->stacks) other->view().recall_leases();
  parts_->stacks.push_back(std::move(stack));
  return {};
}

Result<> Runtime::unmount(const MountName& name, bool is_forced) {
  const auto stack = WEIR_TRY(parts_->find(name));
  const bool owns_data = std::ranges::any_of((*stack)->plan().modules, [](const PlannedModule& module) {
    return module.type->hooks.role == Role::driver && !module.type->runs_inline;
  });
  if (const auto clients = queues().clients_of((*stack)->id()); owns_data && !is_forced && !clients.empty()) {
    const std::string others = clients.size() > 1 ? " and " + std::to_string(clients.size() - 1) + " more" : "";
    return fail(in_quotes(name.text()) + " is in use by process " + std::to_string(clients.front()) + others +
                "; `weir unmount --force` makes their requests fail");
  }
  if (const size_t files = (*stack)->mounted().files_open_by_vfs(); files > 0 && !is_forced) {
    return fail(in_quotes(name.text()) + " has files open through FUSE; `weir unmount --force` makes their calls fail");
  }
  for (const auto& other : parts_->stacks) {
    if (is_forced || !other->mounted().links_to((*stack)->mounted())) continue;
    return fail(in_quotes(other->plan().mount.text()) + " links to " + in_quotes(name.text()) + "; unmount that first");
  }
  if (parts_->journal) parts_->journal->remove((*stack)->id());
  parts_->names.remove((*stack)->id());
  (*stack)->mounted().release_clients();
  parts_->stacks.erase(stack);
  return {};
}

Result<Value> Runtime::upgrade(const std::string& library) {
  return weir::upgrade(stacks({.is_admin = true}), library, parts_->directory);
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
    if (!each->due().has_come(now) && !was_clock_set) continue;
    const std::string name = printable(each->plan().mount.text());
    const std::optional<Overlay>& overlay = each->settings().overlay;
    const std::string owner = overlay ? in_quotes(overlay->owner) : "";
    if (const Result<> kept = each->keep_time(now, was_clock_set); !kept) {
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
  Value answer = Value::map({{"stacks", parts_->describe(peer, describe)}});
  if (const std::vector<std::string> aside = messages_of_types_set_aside(); !aside.empty()) {
    answer.add("warnings", Value::list({aside.begin(), aside.end()}));
  }
  return answer;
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
    parts_->add_sponsor(credentials, random_text(32));
    std::ignore = parts_->record();
  }
  // A new run may bring a new job. Under an overlay, it is for the controller's `collect` to make room.
  for (const auto& each : parts_->stacks) {
    if (!each->settings().overlay) each->reclaim_channels(machine_clock().now());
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
  if (name == tethers_name) {
    Descriptor tethers{::open((parts_->directory / name).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (tethers) return tethers;
  }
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

DeclaredJobs& Runtime::declared_jobs() const { return parts_->declared_jobs; }

bool Runtime::note_ungoverned(const std::string& run, const std::string& program, const std::string& reason) {
  return parts_->ungoverned.note(run, program, reason);
}

}  // namespace weir
