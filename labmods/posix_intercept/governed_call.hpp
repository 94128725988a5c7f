// One call of the program on its way through the stacks of its file, or of the two files of a copy.
#pragma once

#include <pthread.h>

#include <cerrno>

#include "guest/door/admission.hpp"
#include "process.hpp"

namespace weir::intercept {

/// A result as the kernel gives it.
inline int64_t result_or_errno(int64_t result) { return result < 0 ? -errno : result; }

/// Makes `call` a point at which pthread_cancel acts, as the C library's blocking calls are.
template <class Call>
[[gnu::always_inline]] inline auto cancellably(Call call) {
  if (is_single_threaded()) return call();
  int type = 0;
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);  // NOLINT(cert-pos47-c,concurrency-*): as glibc does
  const auto result = call();
  pthread_setcanceltype(type, nullptr);  // NOLINT(cert-pos47-c,concurrency-*)
  return result;
}

using guest::Side;

class GovernedCall : public guest::AttachedAdmission {
 public:
  /// As `admit`, for a call that may give the thread a lease on a cache's copy.
  Outcome admit_for_copy(Cost cost);
  /// After `admit`: whether a module wants to see the data.
  bool reads_data() {
    return std::ranges::any_of(grants(), [](const Grant& each) { return each.stack->shape->reads_data; });
  }
  /// After `finish`: the route that later calls on this file may take without coming here.
  RouteKey route();
  bool is_expedited() final { return stop_.is_requested(); }

 protected:
  GovernedCall(std::span<const Side> sides, Bytes size, StopCheck stop, std::span<std::byte> room)
      : AttachedAdmission{stacks, sides, size, room}, stop_{stop} {}

  /// Does about a millisecond of work that the call would have to do later. False if there is none.
  virtual bool work_ahead() { return false; }
  void add_hints(const Side& side, Observation& ended) override;

 private:
  Instant now() final;
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) final;
  Caller find_caller(bool wants_thread) final { return current_caller(wants_thread, thread_name_); }
  bool is_nested() final;
  bool may_block() final { return !is_confined(); }
  void describe_descriptor(const Side& side, CopyState& state) final;
  RingClient* borrow_queue(const Grant& grant, Message message, int& error) final;
  int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) final;
  bool is_mapped(const RingClient& queue) final { return static_cast<const guest::GuestQueue&>(queue).is_borrowed(); }

  StopCheck stop_;
  CopyLease* copy_lease_ = nullptr;
  uint32_t borrowed_count_ = 0;
  /// The data has moved by then, so cancelling the thread would lose it.
  bool is_asking_arrears_ = false;
  /// The queue of the call that this call's signal handler has interrupted, or null.
  const guest::GuestQueue* outer_queue_ = nullptr;
  const guest::GuestQueue* earlier_queue_ = nullptr;
  ThreadName thread_name_;
};

/// A call with room for the stacks of so many files, on the caller's stack.
template <size_t side_count>
class CallOn : public GovernedCall {
 public:
  explicit CallOn(const std::array<Side, side_count>& sides, Bytes size = 0_B, StopCheck stop = {})
      : GovernedCall{own_sides_, size, stop, room_for_traversals_}, own_sides_{sides} {}

 protected:
  std::array<Side, side_count> own_sides_;

 private:
  guest::TraversalRoom<side_count * guest::max_stacks_of_a_file> room_for_traversals_;
};

}  // namespace weir::intercept
