#include "runtime/mount/mounted_stack.hpp"

#include <malloc.h>

#include <cstring>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "guest/shared/futex.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/engine/lifecycle.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/mount/made_channels.hpp"
#include "runtime/mount/mount_device.hpp"
#include "runtime/mount/stack_environment.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/queues/mapping_guard.hpp"

namespace weir {
namespace {

constexpr size_t many_channels = 2000;
/// An engine's lock is normally held for far less than the first. After the second, a module has hung.
constexpr Duration short_wait = 2ms;
constexpr Duration longest_wait = 5s;

/// Called for a channel that is being removed, so that the stack's totals never fall.
void add_counts(const StackView& stack, ChannelId from, ChannelId to) {
  const ChannelTotals totals = totals_of(stack, from);
  ChannelCounters& counters = stack.counters(to);
  auto& [read, written] = counters.common.moved;
  read.bytes += totals.read_bytes;
  read.calls += totals.read_ops;
  written.bytes += totals.write_bytes;
  written.calls += totals.write_ops;
  counters.sync_calls += totals.sync_ops;
  counters.metadata_calls += totals.meta_ops;
  counters.wait_ns += static_cast<uint64_t>(totals.waited.count());
}

Result<Segment> create_state(const std::filesystem::path& path, const Plan& plan, bool is_daemon) {
  // At its full size, so that an error says how much room is needed in all.
  Placement needed;
  needed.fit(plan);
  if (is_daemon) needed.fit_usage_table();
  Segment state = WEIR_TRY(Segment::create(path, needed.state_size()));
  initialize_state(state);
  WEIR_TRY(state.publish());
  return state;
}

/// Whether every request passes a module that checks modes. A classifier may send some requests around that module.
bool always_checks_modes(const Plan& plan) {
  for (ModuleIndex index{}; index != no_module; index = plan.modules[size_t(index)].next) {
    const PlannedModule& module = plan.modules[size_t(index)];
    if (module.only_checks_modes || module.type->hooks.role == Role::classifies) return module.only_checks_modes;
  }
  return false;
}

}  // namespace

std::string resolved_path_of(const MountName& mount) {
  if (mount.kind != Kind::file) return mount.path;
  std::error_code error;
  // A stat of the directory itself would wait for its FUSE mount, whose daemon may be stopped.
  const std::filesystem::path path = mount.path;
  char letter = 0;
  const bool is_link = ::readlink(path.c_str(), &letter, 1) >= 0;
  const std::string resolved = is_link ? std::filesystem::weakly_canonical(path, error)
                                       : std::filesystem::weakly_canonical(path.parent_path(), error) / path.filename();
  return error ? mount.path : resolved;
}

MountedStack::MountedStack(std::filesystem::path directory, StackId id, uint32_t layer, Segment state, Clock& clock,
                           const StackLookup* lookup)
    : directory_{std::move(directory)},
      id_{id},
      layer_{layer},
      clock_{clock},
      state_{std::move(state)},
      environment_{std::make_unique<RuntimeEnvironment>(directory_, id, lookup)} {}

MountedStack::~MountedStack() {
  environment_->store_memory.withdraw();
  // The engine stops first, so that the door's threads are not left waiting for a limit.
  stop_engine();
  if (door_) state_.as<StateHeader>().vfs_device = 0;
  door_.reset();
  if (const auto [state, cause] = health();
      transition_ && (state == Health::failed || state == Health::needs_restart)) {
    transition_->stop_failure = cause;
  }
  if (!owns_files_) return;
  remove_files_with_prefix(environment_->kept_file);
  environment_->store_memory.remove_table();
  if (shape_) shape_->remove();
  state_.remove();
}

Result<std::unique_ptr<MountedStack>> MountedStack::create(const std::filesystem::path& directory, Plan plan,
                                                           uint32_t layer, Clock& clock, WorkerPool* pool,
                                                           const StackLookup* lookup, const StartOptions& options) {
  const StackId id = options.id != StackId{} ? options.id : new_stack_id();
  const std::filesystem::path path = segment_path(directory, id, SegmentName::Part::state);
  const bool is_daemon = lookup != nullptr && lookup->is_daemon;
  Segment state = WEIR_TRY(options.existing ? Segment::open(path) : create_state(path, plan, is_daemon));
  std::unique_ptr<MountedStack> stack{new MountedStack{directory, id, layer, std::move(state), clock, lookup}};
  stack->owns_files_ = !options.existing;
  if (options.existing) WEIR_TRY(stack->recover(*options.existing));
  stack->pool_ = pool;
  stack->transition_ = options.transition;
  stack->environment_->images.expect(options.has_run, options.configured_by);
  WEIR_TRY(stack->change(std::move(plan)));
  stack->environment_->images.expect(false, {});
  WEIR_TRY(stack->open_door(lookup, options.guard));
  if (options.guard != nullptr) options.guard->reset();
  stack->owns_files_ = true;
  return stack;
}

Result<> MountedStack::recover(const ExistingState& existing) {
  if (!has_sound_state(directory_, id_, existing.placement)) return fail("its shared memory is damaged");
  placement_ = existing.placement;
  plan_.channels = existing.channels;
  if (existing.is_placeholder) {
    // Clears what an earlier try has left.
    std::memset(state_.data() + sizeof(StateHeader), 0, state_.size() - sizeof(StateHeader));
  } else {
    // The runtime may have died in the middle of a change that its journal does not have. Clients may have seen that
    // change's shape, and written to the memory that it added.
    placement_.skip_to(static_cast<uint32_t>(state_.size()));
  }
  epoch_ = state_.as<StateHeader>().epoch;
  // If the shape is still right it stays, so the stack comes back even where there is no room for another.
  Result<Segment> shape = Segment::open(segment_path(directory_, id_, SegmentName::Part::shape));
  if (!shape || shape->size() < sizeof(Shape)) return {};
  epoch_ = shape->as<Shape>().epoch;
  shape_ = std::move(*shape);
  return {};
}

Result<> MountedStack::change(Plan plan) {
  WEIR_TRY(check_can_become(plan));
  // The path is resolved only once. Looking at it again could be a request to a FUSE door, even to this stack's own.
  if (!plan_.modules.empty()) plan.resolved_path = plan_.resolved_path;
  if (plan.resolved_path.empty()) plan.resolved_path = resolved_path_of(plan.mount);
  environment_->prepare_for(plan);
  Placement placement = WEIR_TRY(place(plan));
  std::optional<Segment> shape = WEIR_TRY(draft_shape(plan, placement));
  const bool is_new_epoch = shape.has_value();

  Lifecycle::Pause pause;
  if (plan.has_engine) {
    WEIR_TRY(start_engine());
    zero(placement.take_reused());
    auto changed = lifecycle_->change(plan_, plan, {&(shape ? *shape : *shape_).as<Shape>(), state_.data(), {}});
    if (!changed && !plan_.has_engine) stop_engine();
    pause = WEIR_TRY(std::move(changed));
  }
  // Nothing can fail from here on.
  const Retired retired = commit(std::move(plan), std::move(placement), std::move(shape));
  if (is_new_epoch) merge_renamed_channels();
  grant_access();
  activate_modules();
  // A new epoch may have moved the fallback's state.
  if (is_new_epoch || plan_.fallback != retired.plan.fallback) activate_fallback();
  publish(is_new_epoch);
  pause.reset();
  if (is_new_epoch || retired.plan.modules.empty()) {
    background_.update(plan_, view_, {shape_->data(), shape_->size()},
                       segment_path(directory_, id_, SegmentName::Part::state));
  }

  plan_.document = {};
  for (PlannedModule& module : plan_.has_engine ? std::span<PlannedModule>{} : plan_.modules) {
    module.instance.reset();
    module.data = std::vector<std::byte>{};
  }
  is_fragmented_ = is_fragmented_ || (is_new_epoch && plan_.channels.size() > many_channels);
  // Only now, so that a client whom the engine turns away finds the inline shape, and no call goes ungoverned.
  if (!plan_.has_engine) stop_engine();
  return {};
}

Result<> MountedStack::check_can_become(const Plan& plan) {
  if (plan_.modules.empty()) return {};
  if (plan.has_vfs != plan_.has_vfs || plan.backing != plan_.backing || plan.holds_files != plan_.holds_files) {
    return fail("`vfs`, `backing` and whether a stack holds files cannot change while it is mounted", Fault::bad_input);
  }
  if (engine_ && !engine_->is_free_within(short_wait)) {
    const Unlocked unlocked;
    if (!engine_->is_free_within(longest_wait)) {
      return fail("a module of the stack has not returned for {}, so nothing was changed", to_text(longest_wait));
    }
  }
  const auto has_faulted = [](const auto& entry) { return entry.second->has_faulted(); };
  if (::lseek(state_.descriptor(), 0, SEEK_END) < placement_.state_size() ||
      std::ranges::any_of(guards_, has_faulted)) {
    return fail("one of its users has cut the stack's memory short; unmount it and mount it again");
  }
  return {};
}

Result<Placement> MountedStack::place(const Plan& plan) {
  Placement placement = placement_;
  placement.fit(plan);
  if (environment_->is_daemon) placement.fit_usage_table();
  WEIR_TRY(state_.grow(placement.state_size()));
  // A process that only hosts a stack keeps its own handling of signals.
  if (environment_->is_daemon && !guards_.contains(state_.data())) {
    guards_[state_.data()] = std::make_unique<MappingGuard>(std::span{state_.data(), state_.mapped_size()});
  }
  return placement;
}

/// The next epoch's shape, not published yet. There is none if the present shape is still right.
Result<std::optional<Segment>> MountedStack::draft_shape(const Plan& plan, const Placement& placement) {
  std::vector<std::byte> bytes = WEIR_TRY(placement.shape_of(plan));
  auto& shape = *reinterpret_cast<Shape*>(bytes.data());
  shape.id = id_;
  shape.layer = layer_;
  shape.state_size = static_cast<uint32_t>(state_.mapped_size());
  shape.epoch = epoch_;
  if (shape_ && std::ranges::equal(bytes, std::span{shape_->data(), shape_->size()})) return std::nullopt;

  ++shape.epoch;
  Segment segment = WEIR_TRY(Segment::create(segment_path(directory_, id_, SegmentName::Part::shape), bytes.size()));
  std::memcpy(segment.data(), bytes.data(), bytes.size());
  share_segment(segment, plan.allowed, false);
  return segment;
}

MountedStack::Retired MountedStack::commit(Plan plan, Placement placement, std::optional<Segment> shape) {
  Retired retired;
  const Placement earlier = std::exchange(placement_, std::move(placement));
  if (shape) {
    retired.shape = std::exchange(shape_, std::move(shape));
    ++epoch_;
  }
  view_ = {&shape_->as<Shape>(), state_.data(), {}};
  view_.callers = environment_->store_memory.table();
  zero(placement_.take_reused());
  clear_new_channels(plan, earlier);
  const auto lock = environment_->lock_out_links();
  retired.plan = std::exchange(plan_, std::move(plan));
  return retired;
}

/// The counts of channels that are removed are added to `default`. A new channel's number may have been used before.
void MountedStack::clear_new_channels(const Plan& plan, const Placement& earlier) {
  if (plan_.channels.empty()) return;
  for (const auto& [name, channel] : plan_.channels) {
    if (plan.channels.contains(name)) continue;
    add_counts(view_, channel, default_channel);
    // Otherwise a runtime that dies before its journal has this change would add them again.
    zero({placement_.blocks_of(channel).front()});
  }
  std::set<ChannelId> staying;
  for (const auto& [name, channel] : plan.channels) {
    if (plan_.channels.contains(name)) {
      staying.insert(channel);
    } else if (earlier.has_room_for(channel)) {
      zero(placement_.blocks_of(channel));
    }
  }
  for (uint32_t index = 0; MadeChannel & made : view_.made_channels()) {
    const ChannelId channel{first_made_channel + index++};
    if (made.is_named != 0 && !staying.contains(made.parent)) free_channel(made, channel, default_channel);
  }
}

/// A made channel can outlast its `per` rule, and a plan may then give its name to a named channel.
void MountedStack::merge_renamed_channels() {
  for (const auto& [name, channel] : made_channels_of(view_, plan_.channels)) {
    if (const auto named = plan_.channels.find(name); named != plan_.channels.end()) {
      free_channel(view_.made_channels()[static_cast<uint32_t>(channel) - first_made_channel], channel, named->second);
    }
  }
}

void MountedStack::grant_access() {
  if (door_) door_->reads_data = plan_.reads_data;
  environment_->store_memory.update(plan_, view_.header());
  share_segment(state_, plan_.allowed, plan_.execution == Execution::in_caller);
  share_segment(*shape_, plan_.allowed, false);
}

void MountedStack::activate_modules() {
  const ChannelIds with_made = plan_.makes_channels_on_demand ? channels_to_activate(view_, plan_) : ChannelIds{};
  const ChannelIds& channels = plan_.makes_channels_on_demand ? with_made : plan_.channels;
  StackHost host{view_, clock_};
  for (size_t index = 0; index < plan_.modules.size(); ++index) {
    view_.hooks.at(index) = &plan_.modules[index].type->hooks;
    view_.observers.at(index) = plan_.modules[index].type->observe;
    const ModuleMemory memory = view_.memory(index);
    Context context{host, memory};
    plan_.modules[index].instance->activate(context, channels);
  }
}

void MountedStack::activate_fallback() {
  pinned_channels_.clear();
  if (!plan_.fallback) return;
  const Plan& own = *plan_.fallback;
  const ChannelIds channels = own.makes_channels_on_demand ? channels_to_activate(view_, own) : own.channels;
  for (const auto& [name, channel] : channels) {
    if (own.made_with_options.contains(name)) pinned_channels_.insert(channel);
  }
  StackHost host{view_, clock_};
  for (size_t index = 0; index < own.modules.size(); ++index) {
    if (!follows_overlay(own.modules[index])) continue;
    const ModuleMemory memory = view_.memory(index, view_.fallback_modules());
    Context context{host, memory};
    own.modules[index].instance->activate(context, channels);
  }
}

void MountedStack::publish(bool is_new_epoch) {
  view_.header().overlay_ends_ns = plan_.overlay_ends.time_since_epoch().count();
  // If the directory has been removed meanwhile, clients get the shape from the socket.
  if (is_new_epoch) std::ignore = shape_->publish();
  view_.header().epoch.store(epoch_, std::memory_order_release);
  view_.recall_leases();
  futex_wake(view_.header().generation);
}

/// The nodes of these two maps were allocated among the parts of a large plan. Once that is freed, each pins a page.
void MountedStack::compact() noexcept {
  if (!std::exchange(is_fragmented_, false)) return;
  const std::vector<std::pair<std::string, ChannelId>> flat{plan_.channels.begin(), plan_.channels.end()};
  const Value record = placement_.record();
  plan_.channels.clear();
  placement_ = {};
  ::malloc_trim(0);
  plan_.channels.insert(flat.begin(), flat.end());
  placement_ = Placement::from_record(record).value();
}

void MountedStack::free_made_channels(std::span<const ChannelId> channels) {
  if (channels.empty() || (engine_ && !engine_->is_free_within(short_wait))) return;
  const auto lock = engine_ ? std::unique_lock{*engine_} : std::unique_lock<Engine>{};
  view_.recall_leases();
  for (const ChannelId channel : channels) {
    if (pinned_channels_.contains(channel)) continue;
    MadeChannel& made = view_.made_channels()[static_cast<uint32_t>(channel) - first_made_channel];
    const ChannelId parent = made.parent;
    const bool has_parent = std::ranges::count(plan_.channels, parent, &ChannelIds::value_type::second) > 0;
    free_channel(made, channel, has_parent ? parent : default_channel);
  }
}

void MountedStack::free_channel(MadeChannel& made, ChannelId channel, ChannelId counts_to) {
  add_counts(view_, channel, counts_to);
  made.is_named = 0;
  zero(placement_.blocks_of(channel));
  made.key = MadeChannel::vacated;
}

Result<> MountedStack::start_engine() {
  if (engine_) return {};
  if (pool_ == nullptr) return fail("a queued stack needs a runtime with workers");
  auto engine = std::make_shared<Engine>(*pool_, clock_, transition_, environment_->links);
  WEIR_TRY(pool_->add(engine));
  lifecycle_ = std::make_unique<Lifecycle>(*engine, environment_.get());
  const auto lock = environment_->lock_out_links();
  engine_ = std::move(engine);
  return {};
}

Result<> MountedStack::open_door(const StackLookup* lookup, std::unique_ptr<VfsDoor>* guard) {
  // A killed daemon may have left its own number here.
  view_.header().vfs_device = 0;
  const bool is_daemon = environment_->is_daemon;
  const VfsDoor::Opener open = lookup != nullptr ? lookup->open_vfs_door : nullptr;
  if (!is_daemon && !plan_.backing.empty())
    return fail("only a daemon can serve a `backing` directory; use `weir mount`");
  if (is_daemon ? !plan_.has_vfs : !plan_.holds_files || plan_.refuses_vfs || open == nullptr) return {};
  if (open == nullptr) return fail("`vfs: true` needs libfuse3, and this Weir was built without it");
  const Allowed& allowed = plan_.allowed;
  VfsDoor::MountOptions options{
      .path = plan_.resolved_path,
      .backing = plan_.backing,
      .is_shared = ::geteuid() == 0 || allowed.everyone || !allowed.users.empty() || !allowed.groups.empty(),
      .guard = guard,
      .directory = directory_,
      .ends_with_runtime = !is_daemon,
      .checks_modes = plan_.holds_files && always_checks_modes(plan_)};
  auto door = open(options, std::make_unique<EnginePort>(engine_));
  // fusermount3 may refuse to let other users in. A run goes on without them, and if need be without a mount.
  if (!door && !is_daemon && std::exchange(options.is_shared, false))
    door = open(options, std::make_unique<EnginePort>(engine_));
  if (!door && !is_daemon) return {};
  door_ = WEIR_TRY(std::move(door));
  door_->reads_data = plan_.reads_data;
  if (plan_.holds_files) view_.header().vfs_device = mount_device(plan_.resolved_path);
  return {};
}

std::unique_ptr<LocalPort> MountedStack::enter(const std::string& at, std::shared_ptr<PortGroup> group) const {
  return std::make_unique<EnginePort>(engine_, at, std::move(group));
}

StackId MountedStack::linked_to() const { return environment_->entered(); }

std::pair<Health, std::string> MountedStack::health() const {
  std::string failure = engine_ ? engine_->status().failure.load() : "";
  return failure.empty() ? environment_->health() : std::pair{Health::needs_restart, std::move(failure)};
}

StackFacts MountedStack::facts() const {
  const Geometry device = engine() ? engine()->status().geometry.load() : Geometry{};
  return {.id = id_text(id()),
          .mount = plan().mount.text(),
          .is_queued = engine() != nullptr,
          .reads_thread = plan().reads_thread,
          .holds_files = plan().holds_files,
          .size = device.size.count,
          .alignment = device.alignment.count,
          .largest_request = device.largest_request.count,
          .device_queues = device.queues};
}

size_t MountedStack::files_open_by_vfs() const { return door_ ? door_->open_files() : 0; }

std::vector<std::string> MountedStack::take_notes() const {
  std::vector<std::string> notes = engine_ ? engine_->status().notes.exchange({}) : std::vector<std::string>{};
  if (door_ && !door_->warning.empty()) notes.push_back(std::exchange(door_->warning, {}));
  return notes;
}

void MountedStack::stop_engine() {
  std::shared_ptr<Engine> engine;
  {
    const auto lock = environment_->lock_out_links();
    engine.swap(engine_);
  }
  if (!engine) return;
  const std::unique_ptr<Lifecycle> lifecycle = std::move(lifecycle_);
  const Unlocked unlocked;
  lifecycle->stop();
}

void MountedStack::zero(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) std::memset(state_.data() + block.offset, 0, block.size);
}

Result<Descriptor> MountedStack::open_segment(SegmentName::Part part, const Peer& peer) const {
  if (part > SegmentName::Part::shape) return environment_->store_memory.open(part, peer);
  return part == SegmentName::Part::state ? state_.reopen(plan_.execution == Execution::in_caller)
                                          : shape_->reopen(false);
}

}  // namespace weir
