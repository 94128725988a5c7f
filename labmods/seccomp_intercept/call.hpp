// A system call that waits for the supervisor's answer.
#pragma once

#include "admission.hpp"
#include "guest/arch/system_call_table.hpp"
#include "guest/door/async_request.hpp"
#include "slot.hpp"

namespace weir::supervisor {

using Ending = SupervisedAdmission::Ending;

class SignalGuard;

/// Whether the thread still waits for the answer to the slot's call.
bool is_awaited(int listener, const Slot& slot);
/// Returns false if the thread no longer waits for it.
bool answer(int listener, uint64_t id, Reply reply);

class Call final : public HeldCaller {
 public:
  Call(int listener, Slot& slot, Task& task, const CallShape& shape, SignalGuard& guard, Instant now);

  [[nodiscard]] Task& task() const { return task_; }
  [[nodiscard]] const CallShape& shape() const { return shape_; }
  [[nodiscard]] Slot& slot() const { return slot_; }
  [[nodiscard]] uint64_t argument(int index) const { return slot_.notification.data.args[index]; }
  /// AT_FDCWD for an argument that the call does not have.
  [[nodiscard]] int descriptor(int index) const {
    return index == CallShape::none ? AT_FDCWD : static_cast<int>(argument(index));
  }

  /// Of all the thread's stacks, when the call came.
  [[nodiscard]] bool needs(Needs one) const { return includes(needs_, one); }
  [[nodiscard]] Needs needs() const { return needs_; }
  /// Gives the thread a copy of the supervisor's descriptor. Returns its number, or a negated errno. Unless
  /// `replaced` is negative, it takes that one's place.
  [[nodiscard]] int add_descriptor(int descriptor, bool closes_on_exec, int replaced = -1) const;
  /// The same, and the call returns that number in the same step, so that no signal comes between. It needs Linux 5.14.
  [[nodiscard]] int answer_with_descriptor(int descriptor, bool closes_on_exec);
  [[nodiscard]] bool can_answer_with_descriptor() const;
  /// Returns the reply for a call that a module redirects in vain, and tells the program why.
  [[nodiscard]] Reply fail_redirect(std::string_view what, std::string_view path, std::string_view cause) const;

  /// Whether the thread has been killed or, where waits are interruptible, has taken a signal.
  [[nodiscard]] bool is_abandoned() const;
  /// Where waits are interruptible, answers while the task is still locked, and notes an answer that is lost: a call
  /// that has been charged and counted must not be so again when it is restarted.
  void answer_if_interruptible(Reply reply);
  /// For the requests of such a restart, the flag with which guards and redirects see them, and nothing charges them.
  [[nodiscard]] uint32_t repeat_flag() const { return is_paid_for_ ? call_flag::is_implied : 0; }
  /// Whether the call is to end, or to be restarted, so that a signal can be delivered.
  bool must_yield_to_signal();
  bool must_stop_waiting() override;
  bool is_expedited() override;
  /// While the call cannot be restarted, it goes on waiting whatever signals come.
  void set_restartable(bool is_restartable) { is_restartable_ = is_restartable; }

  /// The first of its requests that an earlier try has not paid for.
  [[nodiscard]] uint64_t first_unpaid_item() const { return task_.credit.call == key_ ? task_.credit.item : 0; }
  /// Waits for `admission`. Anything but `proceed` is the call's answer: a refusal, or a restart to let a signal in.
  Reply admit(SupervisedAdmission& admission, Cost cost, uint64_t item = 0);
  /// Waits for a request that is taken to move all of `cost`, and counts it.
  Reply pay(Side side, Cost cost, uint64_t item = 0, int descriptor = -1);

 private:
  [[nodiscard]] int inject(int descriptor, bool closes_on_exec, uint32_t flags, int number) const;

  int listener_;
  Slot& slot_;
  Task& task_;
  const CallShape& shape_;
  SignalGuard& guard_;
  Needs needs_;
  uint64_t key_;
  Instant began_at_;
  Instant next_look_;
  /// Until this time, the call yields only to a signal that stops the program.
  Instant defers_signals_until_;
  bool is_restartable_ = true;
  bool is_paid_for_ = false;
  bool is_answered_ = false;
};

Reply serve_transfer(Call& call);
Reply serve_named(Call& call);
Reply serve_implied(Call& call);
Reply serve_getcwd(Call& call);
Reply serve_aio(Call& call);
Reply serve_copy(Call& call);
Reply serve_exec(Call& call);

// For an entry of libaio or io_uring, which is paid for in advance. Anything but `proceed` refuses the entry, or
// restarts the call.
Reply serve_entry(Call& call, const guest::AsyncRequest& request, uint64_t item);
Reply serve_transfer_entry(Call& call, const guest::AsyncRequest& request, uint64_t item);
/// Without its path.
Side side_of(const guest::AsyncRequest& request);

/// Whether `path` is in a store, and the kernel has no FUSE mount of it. The first time, the program is told
/// why.
bool is_beneath_store(Task& task, std::string_view path);
/// Likewise, for where `path` leads if it is a symbolic link.
bool links_beneath_store(Task& task, std::string path);

}  // namespace weir::supervisor
