#include "call.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <weir/hash.hpp>

#include "guest/door/location.hpp"
#include "guest/shared/machine_clock.hpp"
#include "proxy_rules.hpp"
#include "signal_guard.hpp"
#include "task.hpp"

namespace weir::supervisor {
namespace {

/// How long a signal may be left pending. A shorter wait is so spared the look at /proc.
constexpr Duration signal_delay = 20ms;
/// A restarted call loses its place in the queue for tokens. So after each restart that paid nothing, the delay
/// doubles.
constexpr unsigned most_doublings = 10;
/// A traced process is closed to debuggers, so one whose calls wait only briefly is spared.
constexpr Duration wait_worth_tracing = 100ms;

/// The same for a call that is restarted, and for a copy that goes on after a short count.
uint64_t key_of(const seccomp_data& data, const CallShape& shape) {
  uint64_t key = mix(static_cast<uint64_t>(data.nr), data.args[0]);
  if (shape.family != CallShape::Family::copy) key = mix(mix(key, data.args[1]), data.args[2]);
  return key;
}

/// The same only for the very same call, as the kernel restarts it.
uint64_t identity_of(const seccomp_data& data) {
  uint64_t identity = mix(static_cast<uint64_t>(data.nr), uint64_t{data.instruction_pointer});
  for (const uint64_t argument : data.args) identity = mix(identity, argument);
  return identity;
}

}  // namespace

bool is_awaited(int listener, const Slot& slot) {
  // A copy's alarm can interrupt the question.
  return TEMP_FAILURE_RETRY(::ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &slot.notification.id)) == 0;
}

bool answer(int listener, uint64_t id, Reply reply) {
  seccomp_notif_resp response{.id = id, .val = 0, .error = 0, .flags = 0};
  if (!reply) {
    response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  } else if (*reply < 0) {
    response.error = static_cast<int32_t>(*reply);
  } else {
    response.val = *reply;
  }
  return TEMP_FAILURE_RETRY(::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response)) == 0;
}

Call::Call(int listener, Slot& slot, Task& task, const CallShape& shape, SignalGuard& guard, Instant now)
    : listener_{listener},
      slot_{slot},
      task_{task},
      shape_{shape},
      guard_{guard},
      needs_{task.attachment().stacks.needs()},
      key_{key_of(slot.notification.data, shape)},
      began_at_{task.credit.call == key_ ? task.credit.began_at : now},
      next_look_{now + signal_delay} {
  const unsigned doublings = task.credit.call == key_ ? std::min(task.credit.idle_restarts, most_doublings) : 0;
  defers_signals_until_ = now + signal_delay * (1U << doublings);
  is_paid_for_ = task.unanswered != 0 && task.unanswered == identity_of(slot.notification.data);
  if (is_paid_for_) task.unanswered = 0;
}

bool Call::is_abandoned() const { return !is_awaited(listener_, slot_); }

void Call::answer_if_interruptible(Reply reply) {
  if (are_waits_interruptible() && reply != -restart && !is_answered_ &&
      !answer(listener_, slot_.notification.id, reply))
    task_.unanswered = identity_of(slot_.notification.data);
}

bool Call::must_yield_to_signal() {
  const bool has_left = is_abandoned();
  if (has_left && !are_waits_interruptible()) return true;
  const Instant now = machine_clock().now();
  if (now < next_look_) return false;
  next_look_ = now + signal_delay;
  const SignalState signals = task_.signals();
  const bool is_stopping = (signals.pending & signals.handled_stops) != 0;
  if (is_stopping) note_stop_request(static_cast<pid_t>(task_.caller().pid));
  if (are_waits_interruptible()) {
    // The thread takes its signals by itself, unseen but by a tracer. The wait goes on for a while without it, or a
    // fast timer would starve the call.
    if (signals.handled_stops != 0) guard_.protect(task_);
    return has_left && now >= defers_signals_until_;
  }
  // Only a tracer learns of a signal that another thread takes.
  if (signals.handled_stops != 0 && signals.has_other_threads && now - began_at_ >= wait_worth_tracing) {
    guard_.protect(task_);
  }
  return is_restartable_ && signals.is_held_up && (is_stopping || now >= defers_signals_until_);
}

/// A copy that is under way cannot be restarted, so an expedited copy is finished before the handler runs.
bool Call::must_stop_waiting() {
  return must_yield_to_signal() && (slot_.moved == 0 || !is_expedited() || is_abandoned());
}

bool Call::is_expedited() { return has_stop_request_since(static_cast<pid_t>(task_.caller().pid), began_at_); }

Reply Call::admit(SupervisedAdmission& admission, Cost cost, uint64_t item) {
  // A handler's own calls come between the two tries, and leave the credit alone.
  const bool is_resumed = task_.credit.call == key_ && task_.credit.item == item;
  const Credit earlier = is_resumed ? std::exchange(task_.credit, {}) : Credit{};
  if (admission.admit(cost, std::min(earlier.paid, cost.bytes)) == SupervisedAdmission::Outcome::abandoned) {
    const Bytes paid = admission.charge().paid;
    task_.credit = {key_, item, paid, paid > earlier.paid ? 0 : earlier.idle_restarts + 1, began_at_};
    return -restart;
  }
  return admission.refusal() != 0 ? Reply{-admission.refusal()} : proceed;
}

Reply Call::pay(Side side, Cost cost, uint64_t item, int descriptor) {
  SupervisedAdmission admission{task_, *this, {&side, 1}, cost.bytes};
  admission.descriptors[0] = descriptor;
  const Reply reply = admit(admission, cost, item);
  if (!reply)
    admission.finish(static_cast<int64_t>(cost.bytes.count), cost.calls > 0 ? Ending::untimed : Ending::nominal);
  return reply;
}

int Call::add_descriptor(int descriptor, bool closes_on_exec, int replaced) const {
  return inject(descriptor, closes_on_exec, replaced >= 0 ? SECCOMP_ADDFD_FLAG_SETFD : 0, std::max(replaced, 0));
}

int Call::answer_with_descriptor(int descriptor, bool closes_on_exec) {
  const int number = inject(descriptor, closes_on_exec, SECCOMP_ADDFD_FLAG_SEND, 0);
  is_answered_ = number >= 0;
  return number;
}

/// The kernel looks at the flags before it looks for the descriptor.
bool Call::can_answer_with_descriptor() const {
  static const bool can = inject(-1, false, SECCOMP_ADDFD_FLAG_SEND, 0) != -EINVAL;
  return can;
}

int Call::inject(int descriptor, bool closes_on_exec, uint32_t flags, int number) const {
  const seccomp_notif_addfd request{.id = slot_.notification.id,
                                    .flags = flags,
                                    .srcfd = static_cast<uint32_t>(descriptor),
                                    .newfd = static_cast<uint32_t>(number),
                                    .newfd_flags = closes_on_exec ? uint32_t{O_CLOEXEC} : 0};
  return static_cast<int>(guest::uninterrupted(SYS_ioctl, listener_, SECCOMP_IOCTL_NOTIF_ADDFD, &request));
}

Reply Call::fail_redirect(std::string_view what, std::string_view path, std::string_view cause) const {
  return -guest::cannot_redirect(what, path, cause, [this](std::string_view message) { task_.say(message); });
}

}  // namespace weir::supervisor
