#include "runtime/mount/runtime.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "base/files.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/runtime_parts.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/mount/upgrade.hpp"
#include "runtime/plan/registry.hpp"
#include "runtime/queues/segment_access.hpp"

namespace weir {
namespace {

constexpr size_t most_sponsors = 65536;
/// For the starts and changes that are under way. It is less than a control call's timeout.
constexpr Duration upgrade_timeout = 8s;

/// One entry for each stack that `peer` may use.
template <class Describe>
Value describe_each(const std::vector<std::unique_ptr<LiveStack>>& stacks, const Peer& peer, Describe describe) {
  Value list = Value::list();
  for (const auto& stack : stacks) {
    if (may_use(peer, stack->plan().allowed)) list.items.push_back(describe(*stack));
  }
  return list;
}

}  // namespace

Runtime::Parts::Parts(std::filesystem::path where, Namespace own_names, QueuedOptions queued)
    : directory{std::move(where)},
      names{std::move(own_names)},
      queues{std::make_unique<QueueTable>(directory, std::move(queued))},
      news{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {}

Result<LiveStack*> Runtime::Parts::find(const MountName& name) const {
  const auto found = std::ranges::find(stacks, name, [](const auto& stack) { return stack->plan().mount; });
  if (found != stacks.end()) return found->get();
  std::vector<std::string> known;
  for (const auto& stack : stacks) known.push_back(stack->plan().mount.text());
  const std::string* meant = closest_word(name.text(), known);
  return fail(
      fmt::format("no stack is mounted at {}{}", in_quotes(name.text()),
                  meant != nullptr ? fmt::format("; did you mean {}?", in_quotes(*meant)) : "; `weir ls` lists them"),
      Fault::not_found);
}

LiveStack* Runtime::Parts::find(StackId id) const {
  const auto found = std::ranges::find(stacks, id, &LiveStack::id);
  return found != stacks.end() ? found->get() : nullptr;
}

LiveStack::Recorder Runtime::Parts::recorder() const {
  if (!journal) return {};
  return [this](const LiveStack& stack) { return journal->write(stack); };
}

void Runtime::Parts::add_sponsor(const std::vector<uint32_t>& credentials, const std::string& token) {
  tokens[credentials] = token;
  sponsors[token] = {.user = credentials.back(),
                     .group = credentials.end()[-2],
                     .other_groups = {credentials.begin(), credentials.end() - 2}};
}

void Runtime::Parts::record(bool is_retry) {
  if (!journal || is_stopping) return;
  Value record = Value::map({{"socket", abstract_name}, {"is_configured", is_configured}});
  Value& all = record.add("tokens", Value::map());
  for (const auto& [credentials, token] : tokens) all.add(token, Value::list({credentials.begin(), credentials.end()}));
  Value& files = record.add("pending_files", Value::map());
  for (const PendingStack& stack : pending) {
    if (!stack.file.empty()) files.add(std::to_string(uint64_t(stack.id)), stack.file.native());
  }
  const Result<> written = journal->write_runtime(std::move(record));
  if (written || std::exchange(is_journal_behind, true) || is_retry) return;
  notes.push_back(written.error().text());
  notify();
}

void Runtime::Parts::notify() const { ::eventfd_write(news.get(), 1); }

Runtime::Runtime(std::unique_ptr<Parts> parts) : parts_{std::move(parts)} {}

Runtime::~Runtime() {
  // The threads of a stack that is stuck still use the parts.
  if (!stop()) std::ignore = parts_.release();
}

Result<std::unique_ptr<Runtime>> Runtime::create(const std::filesystem::path& directory, Scope scope,
                                                 QueuedOptions queued, VfsDoor::Opener open_vfs_door) {
  Namespace names = WEIR_TRY(Namespace::open(directory, scope == Scope::daemon));
  auto parts = std::make_unique<Parts>(directory, std::move(names), std::move(queued));
  if (!parts->news) return system_failure("cannot make an eventfd");
  parts->lookup.find = [all = parts.get()](const std::string& name) -> Result<const MountedStack*> {
    const MountName mount = WEIR_TRY(parse_mount_name(name));
    return &WEIR_TRY(all->find(mount))->mounted();
  };
  parts->lookup.notify = [all = parts.get()] { all->notify(); };
  parts->lookup.opens_doors = scope == Scope::daemon;
  parts->lookup.open_vfs_door = open_vfs_door;
  parts->lookup.is_inspected = scope == Scope::inspection;
  if (scope == Scope::daemon) {
    parts->journal.emplace(directory);
    parts->recover();
  } else {
    parts->names.keep_only({});
  }
  return std::unique_ptr<Runtime>{new Runtime{std::move(parts)}};
}

bool Runtime::has_recovered() const { return parts_->has_recovered; }
std::vector<std::string> Runtime::take_notes() { return std::exchange(parts_->notes, {}); }
const Descriptor& Runtime::news() const { return parts_->news; }
void Runtime::heartbeat() { parts_->names.heartbeat(); }

Result<Value> Runtime::upgrade(const std::string& library) {
  const std::string bytes = WEIR_TRY([&] {
    // The path may lead through a FUSE door.
    const Unlocked unlocked;
    return read_whole(library);
  }());
  const auto is_quiet = [this] {
    parts_->end_attempts();
    return !parts_->is_upgrading && std::ranges::none_of(parts_->stacks, &LiveStack::is_changing) &&
           std::ranges::none_of(parts_->pending, [](const PendingStack& each) { return each.attempt != nullptr; });
  };
  if (!wait_unlocked(is_quiet, upgrade_timeout) || parts_->is_stopping) {
    return fail("a stack is starting or changing, so nothing was upgraded; see `weir ls`");
  }
  parts_->forget_stopped();
  parts_->is_upgrading = true;
  const std::unique_ptr<bool, void (*)(bool*)> until_done{&parts_->is_upgrading, [](bool* flag) { *flag = false; }};
  return weir::upgrade(stacks({.is_admin = true}), library, bytes, parts_->directory, parts_->stopping.empty());
}

Result<LiveStack*> Runtime::stack(const Peer& peer, std::string_view name) const {
  const bool is_id = !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
  const auto exact = std::ranges::find_if(parts_->stacks, [&](const auto& each) {
    return name == (is_id ? std::to_string(uint64_t(each->id())) : each->plan().mount.text());
  });
  const auto denied = [&] {
    return fail(fmt::format("permission denied: {} does not allow this user", in_quotes(name)), Fault::denied);
  };
  if (const PendingStack* pending = exact == parts_->stacks.end() ? parts_->find_pending(name) : nullptr) {
    return may_use(peer, pending->allowed) ? Parts::why_unavailable(*pending) : denied();
  }
  const auto by_name = [this](const MountName& mount) { return parts_->find(mount); };
  LiveStack* found = exact != parts_->stacks.end() ? exact->get() : WEIR_TRY(parse_mount_name(name).and_then(by_name));
  if (may_use(peer, found->plan().allowed)) return found;
  return denied();
}

std::vector<LiveStack*> Runtime::stacks(const Peer& peer) const {
  std::vector<LiveStack*> usable;
  for (const auto& each : parts_->stacks) {
    if (may_use(peer, each->plan().allowed)) usable.push_back(each.get());
  }
  return usable;
}

Due Runtime::due() const {
  Due due{.steady = parts_->next_look};
  for (const auto& each : parts_->stacks) {
    // What falls due during a change is done after it.
    due.no_later_than(each->is_changing() ? Due{.steady = Moment::now().steady + 200ms} : each->due());
  }
  return due;
}

std::vector<std::string> Runtime::keep_time(const Moment& now, bool was_clock_set) {
  eventfd_t ignored = 0;
  ::eventfd_read(parts_->news.get(), &ignored);
  parts_->next_look = Instant::max();
  parts_->forget_stopped();
  parts_->tend_pending(now.steady);
  // By id, since stacks may come and go while one is being changed.
  std::vector<StackId> ids;
  for (const auto& each : parts_->stacks) ids.push_back(each->id());
  for (const StackId id : ids) {
    LiveStack* each = parts_->find(id);
    if (each == nullptr || each->is_changing() || (!each->due().has_come(now) && !was_clock_set)) continue;
    const std::string name = printable(each->plan().mount.text());
    const std::optional<Overlay>& overlay = each->settings().overlay;
    const std::string owner = overlay ? in_quotes(overlay->owner) : "";
    if (const Result<> kept = each->keep_time(now, was_clock_set); !kept) {
      parts_->notes.push_back(fmt::format("cannot bring {} up to date: {}", name, kept.error().text()));
    } else if (!owner.empty() && !overlay) {
      parts_->notes.push_back(fmt::format("{} is back at its own settings: the lease of {} has ended", name, owner));
    }
  }
  parts_->tend_health(now);
  return take_notes();
}

Value Runtime::list(const Peer& peer) const {
  const auto describe = [this](const LiveStack& stack) {
    const Plan& plan = stack.plan();
    Value modules = Value::list();
    for (const PlannedModule& module : plan.modules) {
      modules.items.push_back(Value::map({{"id", module.id}, {"type", module.type->hooks.name}}));
    }
    Value entry = Value::map(
        {{"mount", plan.mount.text()}, {"execution", Codec<Execution>::write(plan.execution)}, {"modules", modules}});
    parts_->describe_health(stack, entry);
    return entry;
  };
  Value answer = Value::map({{"stacks", describe_each(parts_->stacks, peer, describe)}});
  if (Value others = parts_->unavailable(peer); !others.items.empty()) answer.add("unavailable", std::move(others));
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
    statistics.add("stacks", describe_each(parts_->stacks, peer,
                                           [](const LiveStack& each) { return statistics_of(each.mounted()); }));
  }
  statistics.add("ungoverned", parts_->ungoverned.list());
  statistics.add("workers", queues().statistics(peer));
  return statistics;
}

Result<Value> Runtime::join(const Peer& peer) {
  if (parts_->is_stopping) return fail("the daemon is stopping");
  for (const PendingStack& each : parts_->pending) {
    if (!each.is_expected || !each.is_exposed() || !may_use(peer, each.allowed)) continue;
    return fail(fmt::format("a program would write into the directory beneath a store: {}",
                            Parts::why_unavailable(each).value().message));
  }
  std::vector<uint32_t> credentials = peer.other_groups;
  credentials.insert(credentials.end(), {peer.group, peer.user});
  if (!parts_->tokens.contains(credentials)) {
    if (parts_->tokens.size() == most_sponsors) return fail("too many different users have used this daemon");
    parts_->add_sponsor(credentials, random_text(32));
    parts_->record();
  }
  // A new run may bring a new job. Under an overlay, it is for the controller's `collect` to make room.
  for (const auto& each : parts_->stacks) {
    if (!each->settings().overlay) each->reclaim_channels(machine_clock().now());
  }
  const auto describe = [](const MountName& name, StackId id) {
    return Value::map({{"mount", name.text()}, {"id", std::to_string(uint64_t(id))}});
  };
  Value stacks = describe_each(parts_->stacks, peer,
                               [&](const LiveStack& each) { return describe(each.plan().mount, each.id()); });
  for (const PendingStack& each : parts_->pending) {
    if ((each.remains || each.unnamed) && may_use(peer, each.allowed))
      stacks.items.push_back(describe(each.name, each.id));
  }
  return Value::map({{"socket", abstract_name()},
                     {"token", parts_->tokens[credentials]},
                     {"owner", ::geteuid()},
                     {"stacks", stacks}});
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
  if (name == liveness_directory_name) {
    Descriptor liveness_directory{::open((parts_->directory / name).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (liveness_directory) return liveness_directory;
  }
  const auto check = [&](const Allowed& allowed) -> Result<> {
    if (peer.has_token || may_use(peer, allowed) || (peer.sponsor != nullptr && may_use(*peer.sponsor, allowed)))
      return {};
    return fail("permission denied: that stack does not allow this user", Fault::denied);
  };
  for (const auto part : {SegmentName::Part::state, SegmentName::Part::shape}) {
    for (const auto& stack : parts_->stacks) {
      if (name != SegmentName{stack->id(), part}.text()) continue;
      WEIR_TRY(check(stack->plan().allowed));
      return stack->mounted().open_segment(part);
    }
    for (const PendingStack& stack : parts_->pending) {
      if (name != SegmentName{stack.id, part}.text() || !stack.holds_files) continue;
      WEIR_TRY(check(stack.allowed));
      if (stack.unnamed)
        return (part == SegmentName::Part::state ? stack.unnamed->state : stack.unnamed->shape).reopen(false);
      return WEIR_TRY(Segment::open(parts_->directory / name)).reopen(false);
    }
  }
  return fail(fmt::format("no segment is named {}", in_quotes(name)), Fault::not_found);
}

DeclaredJobs& Runtime::declared_jobs() const { return parts_->declared_jobs; }

bool Runtime::note_ungoverned(const std::string& run, const std::string& program, const std::string& reason) {
  return parts_->ungoverned.note(run, program, reason);
}

}  // namespace weir
