#include "call.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <weir/hash.hpp>

#include "guest/attach/program.hpp"
#include "guest/shared/machine_clock.hpp"
#include "page_cache.hpp"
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

/// Empty if the request is on nothing that has a path.
std::string path_of(Task& task, int descriptor, uint64_t name_address) {
  const std::optional<std::string> name = name_address != 0 ? task.read_text(name_address) : "";
  if (!name) return {};
  if (!name->empty()) return task.resolve(descriptor, *name);
  const std::optional<OpenFile> file = descriptor != AT_FDCWD ? task.file(descriptor) : std::nullopt;
  return file ? std::string{file->path} : std::string{};
}

/// An estimate, made before the call: one that fails for lack of permission is charged too.
Bytes bytes_to_free(Call& call, Op op) {
  const CallShape& shape = call.shape();
  const std::optional<std::string> name =
      shape.path != CallShape::none ? call.task().read_text(call.argument(shape.path)) : "";
  struct stat status {};
  if (!name ||
      !guest::status_at(AT_FDCWD, call.task().route_to(call.descriptor(shape.descriptor), *name).c_str(), status,
                        guest::Freshness::current_size, op == Op::unlink ? AT_SYMLINK_NOFOLLOW : 0) ||
      !S_ISREG(status.st_mode)) {
    return 0_B;
  }
  const uint64_t held = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
  if (op == Op::unlink) return Bytes{status.st_nlink == 1 ? held : 0};
  const auto length = static_cast<int64_t>(call.argument(1));
  return Bytes{length >= 0 ? guest::bytes_within(status.st_size, length, held) : 0};
}

}  // namespace

Call::Call(int listener, Slot& slot, Task& task, const CallShape& shape, SignalGuard& guard, Instant now)
    : listener_{listener},
      slot_{slot},
      task_{task},
      shape_{shape},
      guard_{guard},
      key_{key_of(slot.notification.data, shape)},
      began_at_{task.credit.call == key_ ? task.credit.began_at : now},
      next_look_{now + signal_delay} {
  const unsigned doublings = task.credit.call == key_ ? std::min(task.credit.idle_restarts, most_doublings) : 0;
  defers_signals_until_ = now + signal_delay * (1U << doublings);
}

bool Call::is_abandoned() const {
  // A copy's alarm can interrupt the question.
  return TEMP_FAILURE_RETRY(::ioctl(listener_, SECCOMP_IOCTL_NOTIF_ID_VALID, &slot_.notification.id)) != 0;
}

bool Call::must_yield_to_signal() {
  if (is_abandoned()) return true;
  const Instant now = machine_clock().now();
  if (now < next_look_) return false;
  next_look_ = now + signal_delay;
  const SignalState signals = task_.signals();
  const bool is_stopping = (signals.pending & signals.handled_stops) != 0;
  if (is_stopping) note_stop_request(static_cast<pid_t>(task_.caller().pid));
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

Reply Call::pay(Side side, Cost cost, uint64_t item) {
  SupervisedAdmission admission{task_, *this, {&side, 1}, cost.bytes};
  const Reply reply = admit(admission, cost, item);
  if (!reply) admission.finish(static_cast<int64_t>(cost.bytes.count));
  return reply;
}

Reply serve_request(Call& call, const guest::AsyncRequest& request, uint64_t item) {
  Task& task = call.task();
  if (!moves_data(request.op)) {
    return call.pay({path_of(task, request.descriptor, request.path), request.op}, {.calls = 1}, item);
  }
  const auto found = task.data_file(request.descriptor);
  if (!found) return proceed;
  auto [file, position] = *found;
  uint64_t size = request.vector != 0 ? task.vector_size(request.vector, request.size) : request.size;
  size = guest::is_open_for(position.flags, request.op == Op::read) ? std::min(size, guest::largest_transfer) : 0;
  const int64_t offset = request.offset >= 0 ? request.offset : position.offset;
  if (request.op == Op::read && file.is_regular() && guest::bytes_within(file.status.st_size, offset, size) < size) {
    // It may have grown.
    const std::optional<OpenFile> afresh = task.file(request.descriptor, guest::Freshness::current_size);
    if (!afresh || !afresh->holds_data()) return proceed;
    file = *afresh;
    size = guest::bytes_within(file.status.st_size, offset, size);
  }
  const Reply reply = call.pay({file.path, request.op}, {Bytes{size}, 1}, item);
  if (!reply) manage_cache_before_transfer(task, request.descriptor, request.op, request.offset, size);
  return reply;
}

Reply serve_transfer(Call& call) {
  const CallShape& shape = call.shape();
  return serve_request(
      call, {.op = shape.op,
             .descriptor = call.descriptor(shape.descriptor),
             .offset = shape.offset != CallShape::none ? static_cast<int64_t>(call.argument(shape.offset)) : -1,
             .size = call.argument(2),
             .vector = shape.family == CallShape::Family::vector ? call.argument(1) : 0});
}

Reply serve_named(Call& call) {
  const CallShape& shape = call.shape();
  Task& task = call.task();
  const Op op = shape.op_given(call.argument(2));
  if (op == Op::open || op == Op::rename || op == Op::truncate) Task::invalidate_known_files();
  std::string path =
      path_of(task, call.descriptor(shape.descriptor), shape.path != CallShape::none ? call.argument(shape.path) : 0);
  if (shape.path != CallShape::none && is_beneath_store(task, path)) return -ENOTCONN;
  if (op == Op::open && links_beneath_store(task, path)) return -ENOTCONN;
  if (shape.other_path != CallShape::none) {
    std::string other = path_of(task, call.descriptor(shape.other_descriptor), call.argument(shape.other_path));
    if (is_beneath_store(task, other)) return -ENOTCONN;
    if (!task.attachment().stacks.governs(path)) path = std::move(other);
  }
  if (call.first_unpaid_item() == 0) {
    if (const Reply reply = call.pay({path, op}, {.calls = 1})) return reply;
  }
  if ((op != Op::unlink && op != Op::truncate) || !task.any(&guest::Link::charges_deletes)) return proceed;
  const Bytes freed = bytes_to_free(call, op);
  return freed > 0_B ? call.pay({path, Op::write}, {.bytes = freed}, 1) : proceed;
}

Reply serve_aio(Call& call) {
  const auto count = static_cast<int64_t>(call.argument(1));
  for (auto item = call.first_unpaid_item(); static_cast<int64_t>(item) < count; ++item) {
    const std::optional<uint64_t> address = call.task().read<uint64_t>(call.argument(2) + item * sizeof(iocb*));
    const std::optional<iocb> entry = address ? call.task().read<iocb>(*address) : std::nullopt;
    if (!entry) break;
    Reply reply;
    guest::each_request(*entry,
                        [&](const guest::AsyncRequest& request) { reply = serve_request(call, request, item); });
    // One entry of many cannot be refused.
    if (reply == -restart) return reply;
  }
  return proceed;
}

/// The new program inherits the filter. This only reports a program that the filter misses, or one that loses rights.
Reply serve_exec(Call& call) {
  Task& task = call.task();
  task.expect_exec();
  const std::optional<std::string> name = task.read_text(call.argument(call.shape().path));
  if (!name) return proceed;
  const guest::Inspection inspection =
      guest::inspect_program({.path = task.route_to(call.descriptor(call.shape().descriptor), *name).c_str()});
  if (inspection.is_foreign && !task.tolerate(*name, inspection.obstacle)) return -EACCES;
  if (!inspection.rights.empty() && task.has_no_new_privs()) {
    guest::MessageText message;
    message.append_escaped(*name) << " runs without its rights: " << inspection.rights
                                  << ", and the seccomp filter above it needs no_new_privs";
    task.say(message.view());
  }
  return proceed;
}

}  // namespace weir::supervisor
