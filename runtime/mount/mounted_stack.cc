#include "runtime/mount/mounted_stack.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <weir/quantity.hpp>

#include "guest/shared/futex.hpp"
#include "runtime/engine/control_lock.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/mount/made_channels.hpp"
#include "runtime/mount/stack_environment.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/queues/mapping_guard.hpp"
#include "runtime/queues/segment_access.hpp"

namespace weir {
namespace {

constexpr size_t many_channels = 2000;
/// Turns are far shorter than the first. After the second, a module has hung.
constexpr Duration short_turn = 2ms;
constexpr Duration longest_turn = 5s;

/// For a channel that is going, so that the stack's totals never go backwards.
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
  // In this order, so that the door's threads are not left waiting for a limit.
  stop_engine();
  door_.reset();
  if (const auto [state, cause] = health();
      transition_ && (state == Health::failed || state == Health::needs_restart)) {
    transition_->stop_failure = cause;
  }
  if (!owns_files_) return;
  environment_->remove_kept_files();
  if (shape_) shape_->remove();
  state_.remove();
}

Result<std::unique_ptr<MountedStack>> MountedStack::create(const std::filesystem::path& directory, Plan plan,
                                                           uint32_t layer, Clock& clock, WorkerPool* pool,
                                                           const StackLookup* lookup, const StartOptions& options) {
  const StackId id = options.id != StackId{} ? options.id : new_stack_id();
  // All at once, so that an error gives the whole size that is needed.
  Placement needed;
  needed.fit(plan);
  Segment state =
      WEIR_TRY(Segment::create(directory / SegmentName{id, SegmentName::Part::state}.text(), needed.state_size()));
  state.as<StateHeader>().header = {};
  state.as<StateHeader>().generation = 1;
  WEIR_TRY(state.publish());
  std::unique_ptr<MountedStack> stack{new MountedStack{directory, id, layer, std::move(state), clock, lookup}};
  stack->owns_files_ = true;
  WEIR_TRY(stack->start(std::move(plan), pool, options));
  return stack;
}

bool MountedStack::has_sound_state(const std::filesystem::path& directory, const Remains& remains) {
  const Result<Segment> state = Segment::open(directory / SegmentName{remains.id, SegmentName::Part::state}.text());
  return state && state->size() >= remains.placement.state_size() &&
         state->as<StateHeader>().header.magic == segment_magic;
}

Result<std::unique_ptr<MountedStack>> MountedStack::recover(const std::filesystem::path& directory, Remains remains,
                                                            Plan plan, Clock& clock, WorkerPool* pool,
                                                            const StackLookup* lookup, const StartOptions& options) {
  const auto path_of = [&](SegmentName::Part part) { return directory / SegmentName{remains.id, part}.text(); };
  Segment state = WEIR_TRY(Segment::open(path_of(SegmentName::Part::state)));
  if (!has_sound_state(directory, remains)) return fail("its shared memory is damaged");
  if (remains.is_placeholder) {
    // What an earlier try has left.
    std::memset(state.data() + sizeof(StateHeader), 0, state.size() - sizeof(StateHeader));
  } else {
    // The runtime may have died in the middle of a change that its journal does not have. Clients may have seen that
    // change's shape, and written to the memory that it added.
    remains.placement.skip_to(static_cast<uint32_t>(state.size()));
  }
  std::unique_ptr<MountedStack> stack{
      new MountedStack{directory, remains.id, remains.layer, std::move(state), clock, lookup}};
  stack->epoch_ = stack->state_.as<StateHeader>().epoch;
  // If the shape is still right it stays, so the stack comes back even where there is no room for another.
  if (auto shape = Segment::open(path_of(SegmentName::Part::shape)); shape && shape->size() >= sizeof(Shape)) {
    stack->epoch_ = shape->as<Shape>().epoch;
    stack->shape_ = std::move(*shape);
  }
  stack->placement_ = std::move(remains.placement);
  stack->plan_.channels = std::move(remains.channels);
  WEIR_TRY(stack->start(std::move(plan), pool, options));
  stack->owns_files_ = true;
  return stack;
}

Result<> MountedStack::start(Plan plan, WorkerPool* pool, const StartOptions& options) {
  pool_ = pool;
  transition_ = options.transition;
  if (options.has_run) environment_->images.expect_all();
  environment_->images.set_stack_file(options.configured_by);
  WEIR_TRY(change(std::move(plan)));
  environment_->images.has_started();
  WEIR_TRY(open_door(options.guard));
  if (options.guard != nullptr) options.guard->reset();
  return {};
}

Result<> MountedStack::change(Plan plan) {
  const bool is_first = plan_.modules.empty();
  if (!is_first && std::tie(plan.has_vfs, plan.backing, plan.holds_files) !=
                       std::tie(plan_.has_vfs, plan_.backing, plan_.holds_files)) {
    return fail("`vfs`, `backing` and whether a stack holds files cannot change while it is mounted", Fault::bad_input);
  }
  if (engine_ && !engine_->is_free_within(short_turn)) {
    const Unlocked unlocked;
    if (!engine_->is_free_within(longest_turn)) {
      return fail(
          fmt::format("a module of the stack has not returned for {}, so nothing was changed", to_text(longest_turn)));
    }
  }
  const auto has_faulted = [](const auto& entry) { return entry.second->has_faulted(); };
  if (!is_first && (::lseek(state_.descriptor(), 0, SEEK_END) < placement_.state_size() ||
                    std::ranges::any_of(guards_, has_faulted))) {
    return fail("one of its users has cut the stack's memory short; unmount it and mount it again");
  }
  // Looking at the path of a mounted stack could be a request to a FUSE door, even to its own.
  if (!is_first) plan.resolved_path = plan_.resolved_path;
  if (plan.resolved_path.empty()) plan.resolved_path = resolved_path_of(plan.mount);
  environment_->prepare_for(plan);

  Placement placement = placement_;
  placement.fit(plan);
  WEIR_TRY(state_.grow(placement.state_size()));
  // A process that only hosts a stack keeps its own handling of signals.
  if (environment_->is_daemon && !guards_.contains(state_.data())) {
    guards_[state_.data()] = std::make_unique<MappingGuard>(std::span{state_.data(), state_.mapped_size()});
  }
  std::optional<Segment> shape = WEIR_TRY(draft_shape(plan, placement));
  const bool is_new_epoch = shape.has_value();

  // No request of a queued stack moves from here until the turn ends.
  std::optional<Engine::Turn> turn;
  if (plan.execution == Execution::queued) {
    WEIR_TRY(start_engine());
    zero(placement.take_reused());
    auto changed = engine_->change(plan_, plan, {&(shape ? *shape : *shape_).as<Shape>(), state_.data(), {}});
    if (!changed && plan_.execution != Execution::queued) stop_engine();
    turn.emplace(WEIR_TRY(std::move(changed)));
  } else {
    stop_engine();
  }

  std::swap(placement_, placement);
  if (is_new_epoch) {
    shape_ = std::move(shape);
    ++epoch_;
  }
  view_ = {&shape_->as<Shape>(), state_.data(), {}};
  zero(placement_.take_reused());
  clear_new_channels(plan, placement);
  {
    const auto lock = environment_->lock_out_links();
    plan_ = std::move(plan);
  }
  if (door_) door_->reads_data = plan_.reads_data;
  share_segment(state_, plan_.allowed, !engine_);
  share_segment(*shape_, plan_.allowed, false);

  const ChannelIds with_made = plan_.makes_channels_on_demand ? channels_to_activate(view_, plan_) : ChannelIds{};
  const ChannelIds& channels = plan_.makes_channels_on_demand ? with_made : plan_.channels;
  StackHost host{view_, clock_};
  for (size_t index = 0; index < plan_.modules.size(); ++index) {
    view_.hooks.at(index) = &plan_.modules[index].type->hooks;
    const ModuleMemory memory = view_.memory(index);
    Context context{host, memory};
    plan_.modules[index].instance->activate(context, channels);
  }
  // Only now may clients see the shape. Should the directory have gone meanwhile, they get it from the socket.
  if (is_new_epoch) std::ignore = shape_->publish();
  view_.header().epoch.store(epoch_, std::memory_order_release);
  announce_change();
  turn.reset();

  plan_.document = {};
  for (PlannedModule& module : engine_ ? std::span<PlannedModule>{} : plan_.modules) {
    module.instance.reset();
    module.data = std::vector<std::byte>{};
  }
  is_scattered_ = is_scattered_ || (is_new_epoch && plan_.channels.size() > many_channels);
  return {};
}

/// These outlive a large plan, and were allocated among its parts, where each node would keep a page to itself.
void MountedStack::compact() noexcept {
  if (!std::exchange(is_scattered_, false)) return;
  const std::vector<std::pair<std::string, ChannelId>> flat{plan_.channels.begin(), plan_.channels.end()};
  const Value record = placement_.record();
  plan_.channels.clear();
  placement_ = {};
  ::malloc_trim(0);
  plan_.channels.insert(flat.begin(), flat.end());
  placement_ = Placement::from_record(record).value();
}

void MountedStack::free_made_channels(std::span<const ChannelId> channels) {
  if (channels.empty()) return;
  std::optional<Engine::Turn> turn;
  if (engine_ && !engine_->is_free_within(short_turn)) return;
  if (engine_) turn.emplace(*engine_);
  view_.recall_leases();
  for (const ChannelId channel : channels) {
    MadeChannel& made = view_.made_channels()[static_cast<uint32_t>(channel) - first_made_channel];
    const ChannelId parent = made.parent;
    const bool has_parent = std::ranges::count(plan_.channels, parent, &ChannelIds::value_type::second) > 0;
    add_counts(view_, channel, has_parent ? parent : default_channel);
    made.is_named = 0;
    zero(placement_.blocks_of(channel));
    made.key = MadeChannel::vacated;
  }
}

Result<> MountedStack::start_engine() {
  if (engine_) return {};
  if (pool_ == nullptr) return fail("a queued stack needs a runtime with workers");
  auto engine = std::make_shared<Engine>(*pool_, clock_, environment_.get(), transition_, environment_->links());
  WEIR_TRY(pool_->add(engine));
  const auto lock = environment_->lock_out_links();
  engine_ = std::move(engine);
  return {};
}

Result<> MountedStack::open_door(std::unique_ptr<VfsDoor>* guard) {
  if (!plan_.has_vfs) return {};
  if (!environment_->opens_doors()) {
    return plan_.holds_files ? Result<>{} : fail("only a daemon can serve a `backing` directory; use `weir mount`");
  }
  const VfsDoor::Opener open = environment_->vfs_door_opener();
  if (open == nullptr) return fail("`vfs: true` needs libfuse3, and this Weir was built without it");
  const Allowed& allowed = plan_.allowed;
  const bool is_shared = ::geteuid() == 0 || allowed.everyone || !allowed.users.empty() || !allowed.groups.empty();
  door_ = WEIR_TRY(
      open({plan_.resolved_path, plan_.backing, is_shared, guard}, std::make_unique<EnginePort>(engine_, *pool_)));
  door_->reads_data = plan_.reads_data;
  return {};
}

std::unique_ptr<LocalPort> MountedStack::enter(const std::string& at, std::shared_ptr<PortGroup> group) const {
  return std::make_unique<EnginePort>(engine_, *pool_, at, std::move(group));
}

StackId MountedStack::linked_to() const { return environment_->entered(); }

std::pair<Health, std::string> MountedStack::health() const {
  std::string breakdown = engine_ ? engine_->breakdown() : "";
  return breakdown.empty() ? environment_->health() : std::pair{Health::needs_restart, std::move(breakdown)};
}

StackFacts MountedStack::facts() const {
  const Geometry device = engine() ? engine()->geometry() : Geometry{};
  return {.id = std::to_string(uint64_t(id())),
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
  std::vector<std::string> notes = engine_ ? engine_->take_notes() : std::vector<std::string>{};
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
  const Unlocked unlocked;
  engine->stop();
}

Result<std::optional<Segment>> MountedStack::draft_shape(const Plan& plan, const Placement& placement) {
  std::vector<std::byte> bytes = WEIR_TRY(placement.shape_of(plan));
  auto& shape = *reinterpret_cast<Shape*>(bytes.data());
  shape.id = id_;
  shape.layer = layer_;
  shape.state_size = static_cast<uint32_t>(state_.mapped_size());
  shape.epoch = epoch_;
  if (shape_ && std::ranges::equal(bytes, std::span{shape_->data(), shape_->size()})) return std::nullopt;

  ++shape.epoch;
  Segment segment =
      WEIR_TRY(Segment::create(directory_ / SegmentName{id_, SegmentName::Part::shape}.text(), bytes.size()));
  std::memcpy(segment.data(), bytes.data(), bytes.size());
  share_segment(segment, plan.allowed, false);
  return segment;
}

/// The counts of channels that go are added to `default`. A new channel's number may have been used before.
void MountedStack::clear_new_channels(const Plan& plan, const Placement& earlier) {
  if (plan_.channels.empty()) return;
  for (const auto& [name, channel] : plan_.channels) {
    if (plan.channels.contains(name)) continue;
    add_counts(view_, channel, default_channel);
    // Or a runtime that dies before its journal has this change would add them again.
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
    if (made.is_named != 0 && !staying.contains(made.parent)) {
      const ChannelId channel{first_made_channel + index};
      add_counts(view_, channel, default_channel);
      made.is_named = 0;
      zero(placement_.blocks_of(channel));
      made.key = MadeChannel::vacated;
    }
    ++index;
  }
}

void MountedStack::zero(const std::vector<Block>& blocks) {
  for (const Block& block : blocks) std::memset(state_.data() + block.offset, 0, block.size);
}

void MountedStack::release_clients() {
  view_.header().epoch = 0;
  announce_change();
}

void MountedStack::announce_change() {
  view_.recall_leases();
  futex_wake(view_.header().generation);
}

Result<Descriptor> MountedStack::open_segment(SegmentName::Part part) const {
  return part == SegmentName::Part::state ? state_.reopen(!engine_) : shape_->reopen(false);
}

}  // namespace weir
