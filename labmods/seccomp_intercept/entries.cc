// The entries of libaio and io_uring. The kernel carries them out later, so none is timed, answered or redirected.
#include <linux/openat2.h>

#include "call_paths.hpp"
#include "copies.hpp"

namespace weir::supervisor {

Side side_of(const guest::AsyncRequest& request) {
  const bool has_offset = moves_data(request.op) || request.op == Op::truncate || request.op == Op::fallocate;
  return {.path = {},
          .op = request.op,
          .flags = request.flags,
          .offset = has_offset && request.offset >= 0 ? static_cast<uint64_t>(request.offset) : unknown_offset,
          .argument = request.argument};
}

Reply serve_entry(Call& call, const guest::AsyncRequest& request, uint64_t item) {
  if (request.op == Op::read && call.needs(Needs::copies)) {
    if (const Reply reply = leave_stale_copy(call, request.descriptor, request.op)) return reply;
  }
  if (moves_data(request.op)) return serve_transfer_entry(call, request, item);
  Task& task = call.task();
  Side side = side_of(request);
  if (const auto how = request.how != 0 ? task.read<open_how>(request.how) : std::nullopt) {
    if ((how->resolve & RESOLVE_IN_ROOT) != 0 && call.needs(Needs::exact_paths)) return -ENOSYS;
    side.flags = static_cast<uint32_t>(how->flags) & call_flag::kernel_flags;
    side.argument = how->mode;
  }
  side.flags |= call.repeat_flag();
  CallPaths paths{call};
  paths.add(side, request.descriptor, read_name(task, request.path, side));
  if (request.other_path != 0) {
    side.flags |= call_flag::is_second_path;
    paths.add(side, request.other_descriptor, read_name(task, request.other_path, side));
  }
  if (paths.is_interrupted()) return -restart;
  SupervisedAdmission admission{task, call, paths.sides(), 0_B};
  if (const Reply reply = call.admit(admission, {.calls = 1}, item)) return reply;
  if (admission.state(0).outcome == CallState::Outcome::answered) return proceed;
  const int error = paths.settle(admission);
  const Reply reply =
      error != 0 ? -error : paths.leave_to_thread("io_uring", "the seccomp supervisor cannot change an entry's path");
  admission.finish(reply.value_or(0), reply ? Ending::last : Ending::untimed);
  return reply;
}

Reply serve_aio(Call& call) {
  const auto count = static_cast<int64_t>(call.argument(1));
  for (auto item = call.first_unpaid_item(); static_cast<int64_t>(item) < count; ++item) {
    const std::optional<uint64_t> address = call.task().read<uint64_t>(call.argument(2) + item * sizeof(iocb*));
    const std::optional<iocb> entry = address ? call.task().read<iocb>(*address) : std::nullopt;
    if (!entry) break;
    Reply reply;
    guest::each_request(*entry, [&](const guest::AsyncRequest& request) { reply = serve_entry(call, request, item); });
    // One entry of many cannot be refused, so a guard refuses them all.
    if (reply == -restart || (reply && call.needs(Needs::exact_paths))) return reply;
  }
  return proceed;
}

}  // namespace weir::supervisor
