#include "governed_call.hpp"

#include "copy_lease.hpp"
#include "files.hpp"
#include "observed.hpp"
#include "page_cache.hpp"

namespace weir::intercept {

using guest::GuestQueue;

RouteKey GovernedCall::route() {
  if (!grants().empty() || charge().ended) return route_unknown;
  if (traversals().empty()) return stacks.has_daemon() ? route_free_in_epoch(epoch_) : route_free;
  if (charge().has_waited || size_ > LeaseCache::largest_call || this_thread.may_be_vfork_child) return route_unknown;
  Cost spent;
  const RouteKey key = this_thread.leases.renew(traversals(), *this, &spent);
  if (spent.calls > 0) note_activity(spent);
  return key;
}

/// A signal handler must not wait for the place in a scheduler that the call which it interrupted holds.
bool GovernedCall::is_nested() {
  const GuestQueue* asking = this_thread.asking_queue;
  outer_queue_ = asking != nullptr && asking->is_asking() ? asking : nullptr;
  return outer_queue_ != nullptr;
}

RingClient* GovernedCall::borrow_queue(const Grant& grant, Message message, int& error) {
  guest::MappedStack& stack = mapped(*grant.stack);
  GuestQueue* queue = queues.borrow(stack, caller(), !is_confined());
  if (queue == nullptr) {
    error = stack.refuses_calls ? ENOTCONN : 0;
    return nullptr;
  }
  ++borrowed_count_;
  is_asking_arrears_ = message == Message::arrears;
  earlier_queue_ = this_thread.asking_queue;
  if (outer_queue_ == nullptr && message != Message::arrears) this_thread.asking_queue = queue;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return queue;
}

int GovernedCall::return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) {
  guest::MappedStack& stack = mapped(*grant.stack);
  is_asking_arrears_ = false;
  this_thread.asking_queue = --borrowed_count_ == 0 ? outer_queue_ : earlier_queue_;
  if (is_mapped(queue))
    guest::Queues::give_back(static_cast<GuestQueue&>(queue), stack, answer.wait == RingClient::Wait::ready);
  if (answer.wait == RingClient::Wait::runtime_gone) queues.give_up_on(stack, "it has stopped answering");
  return error_of(answer);
}

GovernedCall::Outcome GovernedCall::admit_for_copy(Cost cost) {
  copy_lease_ = begin_copy_lease();
  const Outcome outcome = admit(cost);
  if (std::exchange(copy_lease_, nullptr) == nullptr) return outcome;
  const bool has_one_stack = traversals().size() == 1 && grants().empty() && needs() == Needs::copies;
  end_copy_lease(has_one_stack && traversals()[0].keeps_copies(0) && !manages_page_cache());
  return outcome;
}

void GovernedCall::describe_descriptor(const Side& side, CopyState& state) {
  state.lease = copy_lease_;
  const bool needs_inode = side.copy.descriptor >= 0 && !is_confined() && guest::outdates_copies(side);
  if (struct stat status{}; needs_inode && guest::status_of(side.copy.descriptor, status)) state.inode = status.st_ino;
}

void GovernedCall::add_hints(const Side& /*side*/, Observation& ended) {
  ended.thread = thread_id();
  ended.thread_hint = &this_thread.hint;
}

Instant GovernedCall::now() {
  check_clock();
  return machine_clock().now();
}

/// A signal's handler runs at once, and the wait then goes on unless the call is expedited. A thread that leaves by
/// siglongjmp or by cancellation leaks one ticket or one queue, and one mapped shape.
void GovernedCall::sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
  constexpr Duration time_to_spare = 1ms;
  while (time - now() > time_to_spare && word == seen && work_ahead()) {
    if (is_expedited()) return;
  }
  const auto wait = [&] {
    futex_wait(word, seen, time - now());
    return 0;
  };
  const Op op = sides_.front().op;
  (!is_metadata(op) || op == Op::open) && !is_asking_arrears_ ? cancellably(wait) : wait();
}

}  // namespace weir::intercept
