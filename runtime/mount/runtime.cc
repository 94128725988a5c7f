#include "runtime/mount/runtime.hpp"

#include <fcntl.h>

#include "base/files.hpp"
#include "base/messages.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/mount/declared_jobs.hpp"
#include "runtime/mount/health.hpp"
#include "runtime/mount/starter.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/mount/upgrade.hpp"

namespace weir {

struct Runtime::Parts : RuntimeContext {
  Recorder recorder{*this};
  Stopper stopper{*this, recorder};
  Starter starter{*this, recorder, stopper};
  HealthMonitor health{};
  DeclaredJobs declared_jobs{};
};

Runtime::Runtime(std::unique_ptr<Parts> parts) : parts_{std::move(parts)} {}

Runtime::~Runtime() {
  // The threads of a stack that is stuck still use the parts.
  if (!stop()) std::ignore = parts_.release();
}

Result<std::unique_ptr<Runtime>> Runtime::create(const std::filesystem::path& directory, Scope scope,
                                                 QueuedOptions queued, VfsDoor::Opener open_vfs_door) {
  Namespace names = WEIR_TRY(Namespace::open(directory, scope == Scope::daemon));
  std::unique_ptr<Parts> parts{new Parts{{directory, std::move(names), {directory, std::move(queued)}}}};
  if (!parts->wake_event) return system_failure("cannot make an eventfd");
  StackLookup& lookup = parts->stacks.lookup;
  lookup.find = [&stacks = parts->stacks](const std::string& name) -> Result<const MountedStack*> {
    const MountName mount = WEIR_TRY(parse_mount_name(name));
    return &WEIR_TRY(stacks.find(mount))->mounted();
  };
  lookup.on_health_change = [context = parts.get()] { context->wake(); };
  lookup.is_daemon = scope == Scope::daemon;
  lookup.open_vfs_door = open_vfs_door;
  lookup.is_inspected = scope == Scope::inspection;
  if (scope == Scope::daemon) {
    parts->journal.emplace(directory);
    parts->sampler.emplace(parts->queues, parts->wake_event, Moment::now().steady);
    recover_stacks(*parts, parts->recorder, parts->starter);
  } else {
    parts->names.open_with({});
  }
  return std::unique_ptr<Runtime>{new Runtime{std::move(parts)}};
}

Result<> Runtime::mount(Plan plan, uint32_t layer) { return parts_->starter.mount(std::move(plan), layer); }
Result<> Runtime::stop() { return parts_->stopper.stop_all(); }
bool Runtime::has_recovered() const { return parts_->has_recovered; }
std::vector<std::string> Runtime::take_notes() { return std::exchange(parts_->notes, {}); }
std::vector<LiveStack*> Runtime::stacks(const Peer& peer) const { return parts_->stacks.usable_by(peer); }
const Descriptor& Runtime::wake_event() const { return parts_->wake_event; }
void Runtime::heartbeat() { parts_->names.heartbeat(); }
Value Runtime::list(const Peer& peer) const { return list_stacks(parts_->stacks, peer); }
const Peer* Runtime::owner_of_token(std::string_view token) const { return parts_->tokens.owner_of(token); }
const std::string& Runtime::abstract_name() const { return parts_->recorder.abstract_name; }
QueueTable& Runtime::queues() const { return parts_->queues; }
DeclaredJobs& Runtime::declared_jobs() const { return parts_->declared_jobs; }
Sampler* Runtime::sampler() const { return parts_->sampler ? &*parts_->sampler : nullptr; }
const Segment& Runtime::namespace_segment() const { return parts_->names.segment(); }
void Runtime::configure(const std::vector<std::filesystem::path>& files) { parts_->starter.configure(files); }

Result<std::string> Runtime::unmount(const MountName& name, bool is_forced) {
  WEIR_TRY(parts_->stopper.await_change(name, is_forced));
  parts_->starter.end_attempts();
  return parts_->stopper.unmount(name, is_forced);
}

bool Runtime::is_starting(std::string_view name) const {
  const auto has_not_failed = [](const PendingStack& stack) { return stack.is_expected && stack.cause.empty(); };
  if (name.empty()) return std::ranges::any_of(parts_->stacks.pending, has_not_failed);
  const PendingStack* stack = parts_->stacks.find_pending(name);
  return stack != nullptr && has_not_failed(*stack);
}

Result<Value> Runtime::upgrade(const std::string& library) {
  const std::string bytes = WEIR_TRY([&] {
    // The path may lead through a FUSE door.
    const Unlocked unlocked;
    return read_whole(library);
  }());
  // For the starts and changes that are under way. It is less than a control call's timeout.
  constexpr Duration timeout = 8s;
  const auto is_quiet = [this] {
    parts_->starter.end_attempts();
    return !parts_->is_upgrading && std::ranges::none_of(parts_->stacks.running(), &LiveStack::is_changing) &&
           std::ranges::none_of(parts_->stacks.pending,
                                [](const PendingStack& each) { return each.attempt != nullptr; });
  };
  if (!wait_unlocked(is_quiet, timeout) || parts_->is_stopping) {
    return fail("a stack is starting or changing, so nothing was upgraded; see `weir ls`");
  }
  parts_->stopper.forget_stopped();
  parts_->is_upgrading = true;
  const std::unique_ptr<bool, void (*)(bool*)> until_done{&parts_->is_upgrading, [](bool* flag) { *flag = false; }};
  return weir::upgrade(stacks({.is_admin = true}), library, bytes, parts_->directory, parts_->stacks.stopping.empty());
}

Result<LiveStack*> Runtime::stack(const Peer& peer, std::string_view name) const {
  const auto denied = [&] {
    return fail(Fault::denied, "permission denied: {} does not allow this user", in_quotes(name));
  };
  const auto checked = [&](LiveStack* found) {
    return may_use(peer, found->plan().allowed) ? Result<LiveStack*>{found} : denied();
  };
  const bool is_id = !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
  for (const auto& each : parts_->stacks.running()) {
    if (name == (is_id ? id_text(each->id()) : each->plan().mount.text())) return checked(each.get());
  }
  if (const PendingStack* pending = parts_->stacks.find_pending(name)) {
    return may_use(peer, pending->allowed) ? pending->why_unavailable() : denied();
  }
  const MountName mount = WEIR_TRY(parse_mount_name(name));
  return checked(WEIR_TRY(parts_->stacks.find(mount)));
}

Due Runtime::due() const {
  Due due{.steady = parts_->next_poll};
  if (parts_->sampler) due.no_later_than({.steady = parts_->sampler->due()});
  for (const auto& each : parts_->stacks.running()) {
    // What falls due during a change is done after it.
    due.no_later_than(each->is_changing() ? Due{.steady = Moment::now().steady + 200ms} : each->due());
  }
  return due;
}

std::vector<std::string> Runtime::poll(const Moment& now, bool was_clock_set) {
  eventfd_t ignored = 0;
  ::eventfd_read(parts_->wake_event.get(), &ignored);
  parts_->next_poll = Instant::max();
  if (parts_->sampler) parts_->sampler->poll(now.steady);
  parts_->stopper.forget_stopped();
  parts_->starter.poll(now.steady);
  parts_->recorder.poll(now.steady);
  // By id, since stacks may come and go while one is being changed.
  std::vector<StackId> ids;
  for (const auto& each : parts_->stacks.running()) ids.push_back(each->id());
  for (const StackId id : ids) {
    LiveStack* each = parts_->stacks.find(id);
    if (each == nullptr || each->is_changing() || (!each->due().has_come(now) && !was_clock_set)) continue;
    const std::string name = printable(each->plan().mount.text());
    const std::optional<Overlay>& overlay = each->settings().overlay;
    const std::string owner = overlay ? in_quotes(overlay->owner) : "";
    if (const Result<> kept = each->poll(now, was_clock_set); !kept) {
      parts_->log("cannot bring {} up to date: {}", name, kept.error().text());
    } else if (!owner.empty() && !overlay) {
      parts_->log("{} is back at its own settings: the overlay of {} has expired", name, owner);
    }
  }
  parts_->health.poll(*parts_, now);
  return take_notes();
}

Result<Value> Runtime::statistics(const Peer& peer, const std::optional<MountName>& only) const {
  queues().settle();
  Value statistics;
  Value& list = statistics.add("stacks", Value::list());
  std::vector<LiveStack*> shown = stacks(peer);
  if (only) shown.assign(1, WEIR_TRY(stack(peer, only->text())));
  for (const LiveStack* each : shown) list.items.push_back(statistics_of(each->mounted()));
  statistics.add("ungoverned", parts_->ungoverned.list());
  statistics.add("workers", queues().statistics(peer));
  return statistics;
}

Result<Value> Runtime::join(const Peer& peer) {
  if (parts_->is_stopping) return fail("the daemon is stopping");
  for (const PendingStack& each : parts_->stacks.pending) {
    if (!each.is_expected || !each.holds_files || each.has_segments() || !may_use(peer, each.allowed)) continue;
    return fail("a program would write into the directory beneath a store: {}", each.why_unavailable().value().message);
  }
  TokenTable::Credentials credentials = peer.other_groups;
  credentials.insert(credentials.end(), {peer.group, peer.user});
  if (!parts_->tokens.all().contains(credentials)) {
    if (parts_->tokens.is_full()) return fail("too many different users have used this daemon");
    parts_->tokens.add(credentials, random_text(32));
    parts_->recorder.record();
  }
  // A new run may bring a new job, which may need a channel.
  for (const auto& each : parts_->stacks.running())
    each->reclaim_channels(machine_clock().now(), LiveStack::Reclaimer::runtime);
  Value list = Value::list();
  const auto add = [&](const MountName& name, StackId id) {
    list.items.push_back(Value::map({{"mount", name.text()}, {"id", id_text(id)}}));
  };
  for (const LiveStack* each : stacks(peer)) {
    add(each->plan().mount, each->id());
    if (changes_paths(each->plan().needs)) list.items.back().add("redirects", true);
  }
  for (const PendingStack& each : parts_->stacks.pending) {
    if (each.has_segments() && may_use(peer, each.allowed)) add(each.name, each.id);
  }
  const std::string& token = parts_->tokens.all().at(credentials);
  return Value::map({{"socket", abstract_name()}, {"token", token}, {"owner", ::geteuid()}, {"stacks", list}});
}

Result<Descriptor> Runtime::open_segment(const Peer& peer, std::string_view name) const {
  // The clients of a private runtime write to its namespace, and only they have its token.
  if (name == namespace_file) return namespace_segment().reopen(peer.has_token);
  if (name == liveness_directory_name) {
    Descriptor liveness_directory{::open((parts_->directory / name).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (liveness_directory) return liveness_directory;
  }
  const auto check = [&](const Allowed& allowed) -> Result<> {
    if (peer.has_token || may_use(peer, allowed) ||
        (peer.token_owner != nullptr && may_use(*peer.token_owner, allowed)))
      return {};
    return fail("permission denied: that stack does not allow this user", Fault::denied);
  };
  using Part = SegmentName::Part;
  for (const Part part : {Part::state, Part::shape, Part::cache, Part::table}) {
    for (const auto& stack : parts_->stacks.running()) {
      if (name != SegmentName{stack->id(), part}.text()) continue;
      WEIR_TRY(check(stack->plan().allowed));
      return stack->mounted().open_segment(part, peer);
    }
    for (const PendingStack& stack : parts_->stacks.pending) {
      if (name != SegmentName{stack.id, part}.text() || !stack.holds_files || part > Part::shape) continue;
      WEIR_TRY(check(stack.allowed));
      if (stack.unnamed) return (part == Part::state ? stack.unnamed->state : stack.unnamed->shape).reopen(false);
      return WEIR_TRY(Segment::open(parts_->directory / name)).reopen(false);
    }
  }
  return fail(Fault::not_found, "no segment is named {}", in_quotes(name));
}

bool Runtime::note_ungoverned(const std::string& run, const std::string& program, const std::string& reason) {
  return parts_->ungoverned.note(run, program, reason);
}

}  // namespace weir
