// The interposer's transport to a store: each call borrows one of the process's queues.
#pragma once

#include <bit>

#include "calls.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"

namespace weir::intercept::store {

/// Waiting for a daemon to come back needs the stack's present shape.
inline guest::MappedStack& current_stack(Store& store) {
  const guest::MappedStack& known = *store.stack;
  if (!known.is_current() && !known.is_unmounted()) {
    // Looking a path up maps the stacks that have changed.
    stacks.governs(store.path);
    stacks.for_each([&](guest::MappedStack& stack) {
      if (stack.shape->id != known.shape->id || &stack == store.stack) return;
      // The earlier mapping is never released, since other threads may be using it.
      ++stack.users;
      store.stack = &stack;
    });
  }
  return *store.stack;
}

class StoreClient final : public guest::FileClient {
 public:
  /// With `has_kernel`, the store may answer that a call `goes_through_kernel`.
  StoreClient(Store& store, bool has_kernel)
      : FileClient{store.path, large_room},
        store_{store},
        flags_{has_kernel ? files::flag::has_kernel : 0},
        caller_{current_caller(current_stack(store).shape->reads_thread, thread_name_)} {}

 private:
  static constexpr size_t text_room = size_t{2} * PATH_MAX + RingClient::tags_size + 64;
  /// A queue's memory is reserved when it opens, so a process gets a large one only when it moves much at once.
  static constexpr size_t small_room = (68_KiB).count;
  static constexpr size_t large_room = (1_MiB).count;
  /// An append goes in one request, however large. A queue that it needs beyond this size is closed afterwards.
  static constexpr size_t largest_kept_room = (2_MiB).count;

  int reserve(size_t size) override {
    stack_ = &current_stack(store_);
    const size_t room =
        size <= small_room ? small_room : (size > largest_kept_room ? size : std::bit_ceil(std::max(size, large_room)));
    queue_ = queues.borrow(*stack_, caller_, true, text_room + room);
    if (queue_ == nullptr) return -guest::Queues::refusal_of(*stack_);
    // The runtime knows a queue by the process that opened it, so a vfork child must not leave one to its parent.
    is_kept_ = size <= largest_kept_room && (queue_->pushed() > 0 || !is_in_vfork_child());
    data_ = &queue_->rings().buffers[text_room];
    return 0;
  }

  void release() override { guest::Queues::give_back(*queue_, *stack_, is_kept_); }

  int64_t exchange(Description description, std::string_view path, std::string_view target) override {
    if (target.size() > files::longest_path) return -ENAMETOOLONG;
    description.data = text_room;
    description.flags |= flags_;
    const RingClient::Answer answer =
        queue_->call(description, {path, target, caller_.context, caller_.thread}, waiter_);
    if (answer.wait == RingClient::Wait::ready) return answer.result;
    is_kept_ = false;
    return -ENOTCONN;
  }

  size_t accessible(std::span<const std::byte> bytes, bool is_written) override {
    const Access access = is_written ? Access::write : Access::read;
    return is_accessible(bytes.data(), bytes.size(), access) ? bytes.size()
                                                             : accessible_length(bytes.data(), bytes.size(), access);
  }

  Store& store_;
  uint32_t flags_;
  ThreadName thread_name_;
  Caller caller_;
  StoppableWaiter waiter_;
  guest::MappedStack* stack_ = nullptr;
  guest::GuestQueue* queue_ = nullptr;
  bool is_kept_ = false;
};

}  // namespace weir::intercept::store
