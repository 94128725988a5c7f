// One request of a supervised thread on its way through the stacks of its file, or of its two files.
#pragma once

#include "guest/door/admission.hpp"
#include "task.hpp"

namespace weir::supervisor {

using guest::Side;

/// The thread, or the processes, that wait while the supervisor admits a request.
class HeldCaller {
 public:
  /// Asked whenever the request has to wait, and then at least every 25 ms.
  virtual bool must_stop_waiting() = 0;
  /// Whether the program has been told to stop, so that the request is to go ahead of its limits.
  virtual bool is_expedited() = 0;

 protected:
  ~HeldCaller() = default;
};

class SupervisedAdmission final : public guest::AttachedAdmission {
 public:
  SupervisedAdmission(Task& task, HeldCaller& held, std::span<const Side> sides, Bytes size)
      : AttachedAdmission{task.attachment().stacks, sides, size, room_for_traversals_}, task_{task}, held_{held} {}

  /// Whether the supervisor is ready to make the call. Only then can it report a true result to a queued stack.
  bool can_time = false;
  /// The thread's descriptor for each side that has one.
  std::array<int, 2> descriptors{-1, -1};

  /// After `admit`: whether the supervisor is to make the call, so that a module learns how it ends.
  [[nodiscard]] bool is_timed() const { return can_time && wants_duration(); }

 private:
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override;
  bool may_wait() override;
  bool is_expedited() override { return held_.is_expedited(); }
  void kill_caller() override;
  /// The supervisor never learns when a thread's own call ends.
  bool holds_grants() override { return is_timed(); }
  bool is_nested() override;
  uint64_t find_position(const Side& side) override;
  void describe_descriptor(const Side& side, CopyState& state) override;
  void say(std::string_view message) override;
  void add_hints(const Side& side, Observation& ended) override;
  Caller find_caller(bool /*wants_thread*/) override { return task_.caller(); }
  RingClient* borrow_queue(const Grant& grant, Message message, int& error) override;
  int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) override;

  [[nodiscard]] int descriptor_of(const Side& side) const {
    return descriptors[static_cast<size_t>(&side - sides_.data())];
  }
  TaskQueue& spare_queue(StackId stack);
  /// Waits for a daemon that may come back, unless some thread has waited for it in vain.
  ScopedDescriptor ask_for_queue(guest::MappedStack& stack, TaskQueue& queue);
  void give_up_on(guest::MappedStack& stack, TaskQueue& queue);

  Task& task_;
  HeldCaller& held_;
  guest::TraversalRoom<2 * guest::max_stacks_of_a_file> room_for_traversals_;
};

/// For a descriptor that has just been opened.
void clear_file_hint(uint32_t process, int descriptor);

}  // namespace weir::supervisor
