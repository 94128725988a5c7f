#include "guest/attach/stacks.hpp"

#include <cerrno>

#include "guest/attach/control_call.hpp"
#include "guest/attach/inline_halves.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::guest {
namespace {

constexpr Duration retry_interval = 500ms;
constexpr std::string_view shared_memory_directory = "/dev/shm";

constinit std::array<MappedStack, 512> pool;

MappedStack* take_from_pool() {
  const auto found = std::ranges::find_if(pool, [](MappedStack& stack) { return !stack.is_taken.exchange(true); });
  return found == pool.end() ? nullptr : &*found;
}

MappedStack* acquire(std::atomic<MappedStack*>& slot) {
  for (;;) {
    MappedStack* stack = slot.load(std::memory_order_acquire);
    if (stack == nullptr) return nullptr;
    uint32_t users = stack->users.load(std::memory_order_relaxed);
    if (users == 0 || !stack->users.compare_exchange_weak(users, users + 1)) continue;
    if (slot.load(std::memory_order_acquire) == stack) return stack;
    stack->release();
  }
}

bool find_hooks(MappedStack& stack) {
  for (size_t index = 0; index < stack.shape->module_count; ++index) {
    const InlineHalf* half = stack.code(index).empty() ? built_in_half(stack.type(index))
                                                       : loaded_half(stack.extension().modules[index].code_hash);
    if (half == nullptr) return false;
    stack.hooks[index] = &half->hooks;
    stack.observers[index] = half->observe;
  }
  return true;
}

bool is_on_real_files(const Shape& shape) {
  return shape.kind == Kind::file && !shape.holds_files && !shape.is_behind_vfs;
}

struct Loaded {
  MappedStack* stack = nullptr;
  /// Empty also if this user is simply not allowed to use the stack.
  std::string_view problem{};
};

Loaded fill(MappedStack& stack, const Link& link, StackId id, const MappedStack* earlier) {
  constexpr std::string_view unreachable = "a stack's shared memory cannot be reached";
  const ScopedDescriptor shape =
      open_segment(link, SegmentName{id, SegmentName::Part::shape}.text(), false, stack.names);
  if (shape.error() == EACCES) return {};
  struct stat status {};
  if (!shape || !status_of(shape.get(), status)) return {.problem = unreachable};
  stack.shape_size = static_cast<uint32_t>(status.st_size);
  stack.shape = reinterpret_cast<const Shape*>(map_memory(stack.shape_size, PROT_READ, MAP_SHARED, shape.get()));
  if (stack.shape == nullptr) return {.problem = unreachable};
  if (const auto problem = problem_with(stack.shape->header); !problem.empty()) return {.problem = problem};
  const bool is_queued = stack.shape->is_queued;
  stack.lacks_code = !is_queued && !find_hooks(stack);
  if (stack.lacks_code && !stack.extension().has_queues) {
    return {.problem = "a stack has a module that this interposer lacks"};
  }
  stack.is_trusted = stack.lacks_code && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
                     (status.st_uid == 0 || status.st_uid == system_call(SYS_geteuid));

  if (earlier != nullptr && earlier->shape->state_size == stack.shape->state_size &&
      (is_queued || !earlier->shape->is_queued)) {
    stack.state = earlier->state;
  } else {
    const ScopedDescriptor state =
        open_segment(link, SegmentName{id, SegmentName::Part::state}.text(), !is_queued, stack.names);
    // Any user of an inline stack can truncate this file, and this program would then die of SIGBUS. The mapping leaves
    // the file room to double, so an intact file is at least half its size.
    if (struct stat file{}; state && status_of(state.get(), file) && file.st_size < stack.shape->state_size / 2) {
      return {.problem = "a stack's memory has been cut short; unmount it and mount it again"};
    }
    stack.state =
        map_memory(stack.shape->state_size, PROT_READ | (is_queued ? 0 : PROT_WRITE), MAP_SHARED, state.get());
  }
  if (stack.state == nullptr) return {.problem = unreachable};
  stack.known_header = &stack.header();
  stack.known_epoch = stack.shape->epoch;
  stack.known_needs = is_on_real_files(*stack.shape) ? stack.extension().needs : Needs::nothing;
  return {.stack = &stack};
}

Loaded load(const Link& link, const NamespaceSegment* names, StackId id, const MappedStack* earlier) {
  MappedStack* stack = take_from_pool();
  if (stack == nullptr) return {.problem = "this process has too many stacks"};
  stack->shape = nullptr;
  stack->link = &link;
  stack->names = names;
  stack->given_up_until_ns = 0;
  stack->refuses_calls = false;
  stack->users = 1;
  const Loaded loaded = fill(*stack, link, id, earlier);
  if (loaded.stack == nullptr) stack->release();
  return loaded;
}

/// How long a prefix of `path` the link lets its stacks govern: 1 for all, 0 for none.
size_t covered_length(const Link& link, NamespaceSegment& segment, std::string_view path) {
  if (std::ranges::any_of(link.excepted, [&](std::string_view other) { return is_within(path, other); })) return 0;
  size_t longest = link.paths.empty() ? 1 : 0;
  for (size_t index = 0; index < link.paths.size(); ++index) {
    if (!is_within(path, link.paths[index])) continue;
    longest = std::max(longest, link.paths[index].size());
    const uint64_t bit = 1ULL << std::min<size_t>(index, 63);
    if (link.is_private && (segment.touched_paths & bit) == 0) segment.touched_paths |= bit;
  }
  return longest;
}

/// The length of the directory by which `stack` governs `path`; 0 if it does not.
size_t matched_length(const Link& link, size_t covered, const StackView& stack, std::string_view path) {
  if (!is_on_real_files(*stack.shape)) return 0;
  size_t length = 0;
  if (link.bound_stack == Link::all_stacks || link.bound_stack == static_cast<uint64_t>(stack.shape->id)) {
    length = covered;
  } else if (link.bound_stack == 0 && is_within(path, stack.path())) {
    length = stack.path().size();
  }
  // /dev/shm is governed only if a mount point or a --path names it.
  const bool is_named = std::max(length, covered) >= shared_memory_directory.size();
  return is_named || !is_within(path, shared_memory_directory) ? length : 0;
}

/// Of one link's stacks, keeps the one with the longest directory in each layer.
class Choice {
 public:
  explicit Choice(std::span<MappedStack*, max_stacks_of_a_file> found) : found_{found} {}

  void start_link() { first_of_link_ = count_; }

  /// Takes over the caller's reference to `stack`. False if there is no room for it.
  bool offer(MappedStack* stack, size_t length) {
    size_t place = first_of_link_;
    while (place < count_ && found_[place]->shape->layer != stack->shape->layer) ++place;
    const bool has_room = length == 0 || place < found_.size();
    if (length > 0 && has_room && (place == count_ || length > lengths_[place])) {
      if (place == count_) found_[count_++] = nullptr;
      std::swap(found_[place], stack);
      lengths_[place] = length;
    }
    if (stack != nullptr) stack->release();
    return has_room;
  }

  /// Two links may lead to one stack, which must not charge twice.
  void end_link() {
    for (size_t place = count_; place-- > first_of_link_;) {
      const auto is_same = [&](const MappedStack* other) { return other->shape->id == found_[place]->shape->id; };
      if (std::ranges::none_of(found_.first(first_of_link_), is_same)) continue;
      found_[place]->release();
      found_[place] = found_[--count_];
    }
  }

  [[nodiscard]] size_t count() const { return count_; }

 private:
  std::span<MappedStack*, max_stacks_of_a_file> found_;
  std::array<size_t, max_stacks_of_a_file> lengths_{};
  size_t count_ = 0;
  size_t first_of_link_ = 0;
};

}  // namespace

bool MappedStack::has_classifier() const {
  return std::ranges::any_of(std::span{shape->modules}.first(shape->module_count), [](const ShapeModule& module) {
    const InlineHalf* known = built_in_half(module.type.data());
    return known != nullptr && known->hooks.role == Role::classifies;
  });
}

void MappedStack::release() {
  if (users.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (shape != nullptr) unmap_memory(shape, shape_size);
  is_taken.store(false, std::memory_order_release);
}

bool Stacks::attach(std::string_view program, std::string_view resolved_program) {
  bool has_any = false;
  for (size_t link = 0; link < runtimes_.links().size(); ++link) {
    const Link& entry = runtimes_.links()[link];
    if (runtimes_.segment(link) == nullptr || entry.exempts(program) || entry.exempts(resolved_program)) continue;
    attachments_[link].is_active = has_any = true;
    if (!entry.is_private) daemon_epochs_[daemon_count_++] = &runtimes_.segment(link)->epoch;
    // A daemon that has stopped lists only placeholders for its stores.
    refresh(link, !entry.is_private);
  }
  return has_any;
}

void Stacks::load_modules() {
  for_each([](MappedStack& stack) {
    if (!stack.lacks_code || !stack.is_trusted) return;
    for (size_t index = 0; index < stack.shape->module_count; ++index) {
      if (!stack.code(index).empty()) load_half(stack.extension().modules[index].code_hash, stack.code(index));
    }
    __atomic_store_n(&stack.lacks_code, !find_hooks(stack), __ATOMIC_RELEASE);
  });
}

Needs Stacks::needs() {
  Needs all = Needs::nothing;
  for (size_t link = 0; link < runtimes_.links().size(); ++link) {
    const Attachment& attachment = attachments_[link];
    if (!attachment.is_active) continue;
    if (attachment.seen_epoch != runtimes_.segment(link)->epoch) refresh(link);
    for (size_t slot = 0; slot < attachment.slot_count; ++slot) {
      const MappedStack* stack = attachment.slots[slot];
      if (stack != nullptr && stack->known_header.load()->epoch - 1 >= stack->known_epoch) {
        refresh(link);
        stack = attachment.slots[slot];
      }
      if (stack != nullptr) all = all | stack->known_needs;
    }
  }
  return all;
}

void Stacks::for_each_guarded_directory(FunctionRef<void(std::string_view)> visit) {
  for_each([&](const MappedStack& stack) {
    if (!includes(stack.known_needs, Needs::exact_paths)) return;
    if (stack.link->paths.empty()) visit(stack.path());
    std::ranges::for_each(stack.link->paths, visit);
  });
}

void Stacks::refresh(size_t link, bool even_if_stopped) {
  Attachment& attachment = attachments_[link];
  const NamespaceSegment& segment = *runtimes_.segment(link);
  const int64_t retry_at_ns = attachment.retry_at_ns;
  if (retry_at_ns != 0 && machine_clock().now().time_since_epoch().count() < retry_at_ns) return;

  const uint32_t epoch = segment.epoch.load(std::memory_order_acquire);
  bool has_all = true;
  for (uint32_t slot = 0; slot < max_stacks && (even_if_stopped || segment.is_stopped == 0); ++slot) {
    if (slot >= attachment.slot_count && segment.stacks[slot] == StackId{}) continue;
    for (uint32_t count = attachment.slot_count; count <= slot;) {
      if (attachment.slot_count.compare_exchange_weak(count, slot + 1)) break;
    }
    has_all = refresh_slot(link, slot) && has_all;
  }
  attachment.retry_at_ns = has_all ? 0 : (machine_clock().now() + retry_interval).time_since_epoch().count();
  if (has_all) attachment.seen_epoch = epoch;
}

bool Stacks::refresh_slot(size_t link, size_t slot) {
  std::atomic<MappedStack*>& place = attachments_[link].slots[slot];
  const std::atomic<StackId>& listed = runtimes_.segment(link)->stacks[slot];
  MappedStack* earlier = acquire(place);
  const StackId id = listed.load(std::memory_order_acquire);
  const bool is_same_stack = earlier != nullptr && earlier->shape->id == id && !earlier->is_unmounted();
  Loaded loaded;
  if (!is_same_stack || !earlier->is_current()) {
    if (id != StackId{})
      loaded = load(runtimes_.links()[link], runtimes_.segment(link), id, is_same_stack ? earlier : nullptr);
    MappedStack* expected = earlier;
    const bool keeps_earlier = is_same_stack && !loaded.problem.empty();
    if (keeps_earlier || !place.compare_exchange_strong(expected, loaded.stack)) {
      if (loaded.stack != nullptr) loaded.stack->release();
    } else if (earlier != nullptr) {
      // Zeroes are a valid state, in which nothing is limited and no lease holds. This lets the kernel free the file.
      if (!is_same_stack) {
        map_memory(earlier->shape->state_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                   earlier->state);
      }
      earlier->release();
    }
  }
  if (earlier != nullptr) earlier->release();
  if (!loaded.problem.empty() && listed == id) runtimes_.warn_of_loss(runtimes_.links()[link], loaded.problem);
  return loaded.problem.empty();
}

MappedStack* Stacks::acquire_current(size_t link, size_t slot) {
  std::atomic<MappedStack*>& place = attachments_[link].slots[slot];
  MappedStack* stack = acquire(place);
  if (stack == nullptr || stack->is_current()) return stack;
  stack->release();
  refresh(link);
  stack = acquire(place);
  if (stack == nullptr || !stack->is_unmounted()) return stack;
  stack->release();
  return nullptr;
}

size_t Stacks::find(std::string_view path, std::span<MappedStack*, max_stacks_of_a_file> found) {
  Choice choice{found};
  for (size_t link = 0; link < runtimes_.links().size(); ++link) {
    const Attachment& attachment = attachments_[link];
    if (!attachment.is_active) continue;
    const Link& entry = runtimes_.links()[link];
    NamespaceSegment& segment = *runtimes_.segment(link);
    const size_t covered = covered_length(entry, segment, path);
    if (covered == 0) continue;
    if (attachment.seen_epoch != segment.epoch) refresh(link);
    choice.start_link();
    for (size_t slot = 0; slot < attachment.slot_count; ++slot) {
      MappedStack* stack = acquire_current(link, slot);
      if (stack != nullptr && !choice.offer(stack, matched_length(entry, covered, *stack, path))) {
        runtimes_.warn_of_loss(entry, "a file has more than 8 stacks");
      }
    }
    choice.end_link();
  }
  return choice.count();
}

bool Stacks::governs(std::string_view path) {
  std::array<MappedStack*, max_stacks_of_a_file> found;
  const size_t count = path.empty() ? 0 : find(path, found);
  for (MappedStack* stack : std::span{found}.first(count)) stack->release();
  return count > 0;
}

void Stacks::recall_leases(bool only_by_thread) {
  for_each([&](const MappedStack& stack) {
    if (!stack.shape->is_queued && (!only_by_thread || stack.shape->reads_thread)) stack.recall_leases();
  });
}

void Stacks::for_each(FunctionRef<void(MappedStack&)> visit) {
  for (Attachment& attachment : std::span{attachments_}.first(runtimes_.links().size())) {
    for (size_t slot = 0; slot < attachment.slot_count; ++slot) {
      MappedStack* stack = acquire(attachment.slots[slot]);
      if (stack == nullptr) continue;
      visit(*stack);
      stack->release();
    }
  }
}

}  // namespace weir::guest
