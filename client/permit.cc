#include "client/permit.hpp"

#include <fmt/core.h>

#include <system_error>
#include <weir/text.hpp>

namespace weir::native {
namespace {

/// A thread keeps its first credentials, as a queue does: asking the kernel would cost more than the limit does.
const Credentials& credentials() {
  thread_local Credentials known;
  thread_local uint32_t forks = UINT32_MAX;
  if (forks != fork_count()) known = own_credentials();
  forks = fork_count();
  return known;
}

thread_local const auto grants_of_this_thread = std::make_shared<std::atomic<uint32_t>>(0);

}  // namespace

Permit::Permit(std::shared_ptr<NativeStack> stack, Op op, std::string_view path, Bytes size)
    : Admission{{&side_, 1}, size, room_for_traversals_},
      stack_{std::move(stack)},
      path_{path},
      context_{thread_context()},
      side_{path_, op},
      grants_of_thread_{grants_of_this_thread} {}

int Permit::ask() {
  // A change may turn a queued stack into an inline one while the call waits.
  do {
    admit({moves_data(side_.op) ? size_ : 0_B, 1});
  } while (refusal() == ESHUTDOWN && !(*epoch_)->view.is_current());
  waiter_.end_wait();
  return epoch_ ? -refusal() : refuse(epoch_.error());
}

void Permit::bind() {
  epoch_ = stack_->current_epoch();
  if (epoch_) add((*epoch_)->view, side_);
}

Caller Permit::find_caller(bool wants_thread) {
  const Credentials& own = credentials();
  const CallerNames& names = process_names();
  groups_ = own.other_groups;
  return {own.user,      own.group,
          own.pid,       groups_,
          names.program, names.resolved_program,
          names.job,     wants_thread ? thread_name(thread_name_) : "",
          context_,      names.account};
}

RingClient* Permit::borrow_queue(const Grant& /*grant*/, Message /*message*/, int& error) {
  Result<std::unique_ptr<NativeQueue>> queue = stack_->borrow(0);
  error = -(queue ? (*queue)->check_text(path_.size()) : refuse(queue.error()));
  if (queue && error != 0) stack_->give_back(std::move(*queue), true);
  if (error != 0) return nullptr;
  ++*grants_of_thread_;
  queue_ = std::move(*queue);
  return queue_.get();
}

int Permit::return_queue(const Grant& /*grant*/, RingClient& /*queue*/, const RingClient::Answer& answer) {
  using Wait = RingClient::Wait;
  // With `not_yet` the program is stopping and the runtime does not listen, so the call goes ahead with no grant.
  int result = answer.wait == Wait::ready || answer.wait == Wait::not_yet ? 0 : queue_->failure(answer.wait);
  if (const auto error = static_cast<int>(-answer.result); answer.result < 0) {
    result = refuse(error, fmt::format("{} refused: {}", in_quotes(stack_->source()->facts.mount),
                                       std::generic_category().message(error)));
  }
  --*grants_of_thread_;
  stack_->give_back(std::move(queue_), answer.wait == Wait::ready);
  return -result;
}

}  // namespace weir::native
