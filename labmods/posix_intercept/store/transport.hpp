// One call's use of a queue to a store.
#pragma once

#include <bit>

#include "calls.hpp"
#include "guest/door/hurrying.hpp"
#include "labmods/posix_intercept/process.hpp"

namespace weir::intercept::store {

/// For two paths, a context and a thread's name.
inline constexpr size_t text_room = 2 * 4096 + 320;
/// A queue's memory is reserved when it opens, so a process gets a large one only when it moves much at once.
inline constexpr size_t small_room = (68_KiB).count;
inline constexpr size_t large_room = (1_MiB).count;
/// An append goes in one request, however large. A queue that it needs beyond this size is closed afterwards.
inline constexpr size_t largest_kept_room = (2_MiB).count;
/// One for each of two descriptors, and again after the daemon has restarted.
inline constexpr int most_challenges = 4;

inline size_t room_for(size_t size) {
  if (size <= small_room) return small_room;
  return size > largest_kept_room ? size : std::bit_ceil(std::max(size, large_room));
}

inline long lock_bytes(int descriptor, short type, uint64_t start, uint64_t size) {
  const struct flock range { type, SEEK_SET, static_cast<off_t>(start), static_cast<off_t>(size), 0 };
  return system_call(SYS_fcntl, descriptor, F_OFD_SETLK, &range);
}

/// Waiting for a daemon to come back needs the stack's present shape.
inline guest::MappedStack& current_stack(Store& store) {
  const guest::MappedStack& known = *store.stack;
  if (!known.is_current() && !known.is_unmounted()) {
    std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
    for (guest::MappedStack* other : std::span{found}.first(stacks.find(store.path, found))) other->release();
    stacks.for_each([&](guest::MappedStack& stack) {
      if (stack.shape->id != known.shape->id || &stack == store.stack) return;
      // The earlier one is never let go of, since other threads may be using it.
      ++stack.users;
      store.stack = &stack;
    });
  }
  return *store.stack;
}

/// A queue, for the length of one call.
class Borrowed {
 public:
  Borrowed(Store& store, size_t data_size)
      : stack_{current_stack(store)}, caller_{current_caller(stack_.shape->reads_thread, thread_name_)} {
    queue_ = queues.borrow(stack_, caller_, true, text_room + room_for(data_size));
    // The runtime knows a queue by the process that opened it, so a vfork child must not leave one to its parent.
    is_kept_ =
        queue_ != nullptr && data_size <= largest_kept_room && (queue_->end.pushed() > 0 || !is_in_vfork_child());
  }
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() {
    if (queue_ != nullptr) is_kept_ ? guest::Queues::give_back(*queue_, stack_) : guest::Queues::discard(*queue_);
  }

  explicit operator bool() const { return queue_ != nullptr; }
  [[nodiscard]] int refusal() const { return guest::Queues::refusal_of(stack_); }
  [[nodiscard]] std::byte* data() const { return queue_->end.rings().buffers.data() + text_room; }

  /// The descriptors are those of the handles at which the path and the target start, or negative.
  int64_t exchange(const Description& description, std::string_view path, int descriptor, std::string_view target = {},
                   int target_descriptor = -1) {
    int64_t result = exchange_once(description, path, target);
    for (int count = 0; files::is_challenge(result) && count < most_challenges; ++count) {
      const bool is_target =
          target_descriptor >= 0 && reinterpret_cast<const files::Call*>(data())->is_about_target != 0;
      const int holder = is_target ? target_descriptor : descriptor;
      const auto byte = static_cast<uint64_t>(-result);
      lock_bytes(holder, F_UNLCK, byte, 1);
      const int64_t challenge = std::exchange(result, exchange_once(description, path, target));
      // The same challenge again says that the byte was another descriptor's.
      if (result == challenge) break;
      lock_bytes(holder, F_RDLCK, byte, 1);
    }
    return files::is_challenge(result) ? -EBADF : result;
  }

 private:
  int64_t exchange_once(Description description, std::string_view path, std::string_view target) {
    if (target.size() > files::longest_path) return -ENAMETOOLONG;
    RingClient& end = queue_->end;
    description.data = text_room;
    description.path_length = static_cast<uint16_t>(path.size());
    description.target_length = static_cast<uint16_t>(target.size());
    description.context_length = static_cast<uint8_t>(std::min<size_t>(caller_.context.size(), 240));
    description.thread_length = static_cast<uint8_t>(caller_.thread.size());
    auto* text = reinterpret_cast<char*>(end.rings().buffers.data());
    for (const std::string_view part :
         {path, target, {caller_.context.data(), description.context_length}, caller_.thread}) {
      text = std::copy_n(part.data(), part.size(), text);
    }
    end.push(description);
    end.ring();
    const auto is_expedited = [&](bool /*has_waited*/) { return stop_.is_requested(); };
    if (wait_or_hurry(end, 0, false, queues.timeout(), is_expedited, RingClient::sleep_on) == RingClient::Wait::ready) {
      return end.pop().result;
    }
    is_kept_ = false;
    return -ENOTCONN;
  }

  guest::MappedStack& stack_;
  ThreadName thread_name_;
  Caller caller_;
  StopCheck stop_;
  guest::GuestQueue* queue_;
  bool is_kept_;
};

}  // namespace weir::intercept::store
