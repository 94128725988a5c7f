// One call of the program on its way through the stacks of its file, or of the two files of a copy.
#pragma once

#include <pthread.h>

#include <cerrno>

#include "grants.hpp"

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

class GovernedCall : public Waiter {
 public:
  struct Side {
    std::string_view path;
    Op op;
  };

  GovernedCall(const GovernedCall&) = delete;
  GovernedCall& operator=(const GovernedCall&) = delete;

  /// Waits until the call may be made. False if no stack governs it.
  bool admit(Cost cost);
  /// After `admit`: the errno with which a module has failed the call, which is then neither made nor reported; or 0.
  [[nodiscard]] int refusal() const { return refusal_; }
  /// After `admit`: whether a module wants to see the data.
  [[nodiscard]] bool is_read() const { return !grants_.empty() && grants_.reads_data(); }
  /// Reports the result, and waits for any bytes that moved beyond those paid for.
  void finish(int64_t result);
  /// After `finish`: the route that later calls on this file may take without coming here.
  RouteKey route();
  bool is_expedited() final { return stop_.is_requested(); }

 protected:
  /// `size` is that of the whole call, which may be made in pieces.
  GovernedCall(std::span<const Side> sides, Bytes size, StopCheck stop, std::span<std::byte> room)
      : sides_{sides}, size_{size}, room_{room}, stop_{stop} {}
  ~GovernedCall() { unbind(); }

  /// Does about a millisecond of work that the call would have to do later. False if there is none.
  virtual bool work_ahead() { return false; }

  /// Set by expected_bytes when the file turns out to be one that is never governed.
  bool is_mistaken_ = false;

 private:
  Instant now() override;
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override;
  bool namespace_changed() override { return stacks.epoch() != epoch_; }

  /// Tells the stacks that somebody watches of calls that took as long as this one.
  void report_activity(Cost moved);
  bool pay();
  void obtain_grants();
  [[nodiscard]] bool may_be_cancelled() const;
  void bind();
  void unbind();
  [[nodiscard]] std::span<InlineTraversal> traversals() const {
    return {reinterpret_cast<InlineTraversal*>(room_.data()), count_};
  }

  std::span<const Side> sides_;
  Bytes size_;
  std::span<std::byte> room_;
  StopCheck stop_;
  size_t count_ = 0;
  uint32_t epoch_ = 0;
  int refusal_ = 0;
  Charge charge_;
  Grants grants_;
  /// Zero unless somebody watches one of the stacks.
  Instant watched_since_{};
  Duration latency_{};
  Caller caller_;
  ThreadName thread_name_;
};

/// A call with room for the stacks of so many files, on the caller's stack.
template <size_t side_count>
class CallOn : public GovernedCall {
 public:
  explicit CallOn(const std::array<Side, side_count>& sides, Bytes size = 0_B, StopCheck stop = {})
      : GovernedCall{own_sides_, size, stop, room_for_traversals_}, own_sides_{sides} {}

 private:
  std::array<Side, side_count> own_sides_;
  alignas(InlineTraversal)
      std::array<std::byte, sizeof(InlineTraversal) * side_count * guest::max_stacks_of_a_file> room_for_traversals_;
};

}  // namespace weir::intercept
