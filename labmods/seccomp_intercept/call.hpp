// A system call that waits for the supervisor's answer.
#pragma once

#include <linux/seccomp.h>

#include "admission.hpp"
#include "guest/arch/system_call_table.hpp"
#include "guest/door/async_request.hpp"

namespace weir::supervisor {

/// Results that the kernel acts on, once it has dealt with a signal, and that no program sees.
inline constexpr int restart_or_interrupt = 512;  // ERESTARTSYS
inline constexpr int restart = 513;               // ERESTARTNOINTR

/// The call's result or negated errno; nothing if the thread is to make the call itself.
using Reply = std::optional<int64_t>;
inline constexpr Reply proceed = std::nullopt;

/// In memory that the standby shares: the kernel writes a call here as it hands it over, so none is ever lost.
struct alignas(128) Slot {
  seccomp_notif notification;
  /// By a copy that the supervisor makes for the thread.
  std::atomic<int64_t> moved;
};

class SignalGuard;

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

  /// Whether the thread has been killed.
  [[nodiscard]] bool is_abandoned() const;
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
  Reply pay(Side side, Cost cost, uint64_t item = 0);

 private:
  int listener_;
  Slot& slot_;
  Task& task_;
  const CallShape& shape_;
  SignalGuard& guard_;
  uint64_t key_;
  Instant began_at_;
  Instant next_look_;
  /// Until this time, the call yields only to a signal that stops the program.
  Instant defers_signals_until_;
  bool is_restartable_ = true;
};

/// What a request on a descriptor or a name will cost, paid in advance.
Reply serve_request(Call& call, const guest::AsyncRequest& request, uint64_t item = 0);
Reply serve_transfer(Call& call);
Reply serve_named(Call& call);
Reply serve_aio(Call& call);
Reply serve_copy(Call& call);
Reply serve_exec(Call& call);

/// Whether `path` is in a daemon's store, and the kernel has no FUSE mount of it. The first time, the program is told
/// why.
bool is_beneath_store(Task& task, std::string_view path);
/// Likewise, for where `path` leads if it is a symbolic link.
bool links_beneath_store(Task& task, std::string path);

}  // namespace weir::supervisor
