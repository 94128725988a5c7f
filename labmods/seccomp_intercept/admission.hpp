// One request of a supervised thread on its way through the stacks of its file, or of the two files of a copy.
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

 private:
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override;
  bool may_wait() override;
  bool is_expedited() override { return held_.is_expedited(); }
  /// The supervisor never learns when a thread's call ends, and its own copies may block on a slow socket.
  bool holds_grants() override { return false; }
  Caller find_caller(bool /*wants_thread*/) override { return task_.caller(); }
  RingClient* borrow_queue(const Grant& grant, Message message, int& error) override;
  int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) override;

  /// Waits for a daemon that may come back, unless some thread has waited for it in vain.
  ScopedDescriptor ask_for_queue(guest::MappedStack& stack, TaskQueue& queue);
  void give_up_on(guest::MappedStack& stack, TaskQueue& queue);

  Task& task_;
  HeldCaller& held_;
  guest::TraversalRoom<2 * guest::max_stacks_of_a_file> room_for_traversals_;
};

}  // namespace weir::supervisor
