#include "admission.hpp"

#include "guest/attach/control_call.hpp"
#include "guest/door/queues.hpp"
#include "leader_followers.hpp"

namespace weir::supervisor {
namespace {

constexpr Duration longest_sleep = 25ms;
constexpr Duration time_given_up = 1s;

}  // namespace

ScopedDescriptor SupervisedAdmission::ask_for_queue(guest::MappedStack& stack, TaskQueue& queue) {
  for (;;) {
    const Instant asked_at = now();
    ScopedDescriptor segment =
        guest::open_queue(stack, guest::Queues::text_size, task_.caller(), std::min<Duration>(task_.timeout(), 2s));
    // Under --strict a program that gets no queue is ended, so it waits for other processes to make room.
    const bool is_worth_waiting = (segment.error() == EAGAIN && task_.any(&guest::Link::is_strict)) ||
                                  guest::may_come_back(stack, segment.error());
    if (stack.given_up_until_ns != 0 || !is_worth_waiting) return segment;
    if (!queue.refused_since) queue.refused_since = asked_at;
    if (now() - *queue.refused_since >= task_.timeout()) return segment;
    if (!may_wait() || is_expedited()) return segment;
    sleep_for(longest_sleep);
  }
}

void SupervisedAdmission::give_up_on(guest::MappedStack& stack, TaskQueue& queue) {
  queue.given_up_until = now() + time_given_up;
  queue.refused_since.reset();
  stack.given_up_until_ns = queue.given_up_until.time_since_epoch().count();
}

RingClient* SupervisedAdmission::borrow_queue(const Grant& grant, Message /*message*/, int& /*error*/) {
  before_blocking();
  guest::MappedStack& stack = mapped(*grant.stack);
  TaskQueue& queue = task_.queues[stack.shape->id];
  if (queue.rings().header != nullptr && queue.state() == QueueState::open) return &queue;
  guest::unmap_queue(queue);
  if (now() < queue.given_up_until) return nullptr;
  const ScopedDescriptor segment = ask_for_queue(stack, queue);
  if (is_abandoned_ || (!segment && is_expedited())) return nullptr;
  const Rings rings = guest::map_queue(segment, guest::Queues::text_size);
  if (rings.header == nullptr) {
    give_up_on(stack, queue);
    if (stack.is_current()) task_.report_problem("a queued stack gives Weir's supervisor no queue");
    return nullptr;
  }
  static_cast<RingClient&>(queue) = {rings, task_.timeout()};
  queue.refused_since.reset();
  stack.given_up_until_ns = 0;
  return &queue;
}

int SupervisedAdmission::return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) {
  if (answer.wait != RingClient::Wait::ready) guest::unmap_queue(queue);
  if (answer.wait == RingClient::Wait::runtime_gone) {
    give_up_on(mapped(*grant.stack), static_cast<TaskQueue&>(queue));
    task_.report_problem("a queued stack has stopped answering");
  }
  return error_of(answer);
}

bool SupervisedAdmission::may_wait() {
  before_blocking();
  is_abandoned_ = is_abandoned_ || held_.must_stop_waiting();
  return !is_abandoned_;
}

void SupervisedAdmission::sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
  futex_wait(word, seen, std::min(time - now(), longest_sleep));
}

}  // namespace weir::supervisor
