#include "admission.hpp"

#include "guest/attach/control_call.hpp"
#include "guest/door/hurrying.hpp"
#include "guest/door/queues.hpp"
#include "guest/shared/machine_clock.hpp"
#include "leader_followers.hpp"

namespace weir::supervisor {
namespace {

constexpr Duration longest_sleep = 25ms;
constexpr Duration time_given_up = 1s;

/// Of all that is in /dev, only the data of block devices is storage, and whatever is put in shared memory.
bool is_governable(const Side& side) {
  return !side.path.empty() &&
         (!is_metadata(side.op) || !guest::is_within(side.path, "/dev") || guest::is_within(side.path, "/dev/shm"));
}

}  // namespace

SupervisedAdmission::SupervisedAdmission(Task& task, Patience& timeout, std::span<const Side> sides, Bytes size)
    : task_{task}, timeout_{timeout}, sides_{sides}, size_{size} {
  bind();
}

void SupervisedAdmission::bind() {
  guest::Stacks& stacks = task_.attachment().stacks;
  epoch_ = stacks.epoch();
  for (const Side& side : sides_) {
    if (!is_governable(side)) continue;
    std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
    for (guest::MappedStack* stack : std::span{found}.first(stacks.find(side.path, found))) {
      if (stack->shape->is_queued) {
        grants_[grant_count_++] = {stack, &side};
        continue;
      }
      auto* traversal = new (room_.data() + traversal_count_++ * sizeof(InlineTraversal)) InlineTraversal;
      traversal->bind(*stack, {.op = side.op, .size = size_, .path = side.path, .caller = &task_.caller()});
    }
  }
}

void SupervisedAdmission::unbind() {
  for (const InlineTraversal& traversal : traversals()) {
    const_cast<guest::MappedStack&>(static_cast<const guest::MappedStack&>(traversal.stack())).release();
  }
  for (const Grant& grant : grants()) grant.stack->release();
  traversal_count_ = grant_count_ = 0;
}

bool SupervisedAdmission::pay(Charge& charge) {
  while (traversal_count_ > 0 && !weir::admit(traversals(), charge, *this)) {
    if (has_given_up_) return false;
    unbind();
    bind();
  }
  return true;
}

bool SupervisedAdmission::admit(Charge& charge) {
  if (!pay(charge)) return false;
  for (const Grant& grant : grants()) {
    const int64_t answer = ask(grant, charge.total);
    if (has_given_up_) return false;
    if (answer < 0) {
      refusal_ = static_cast<int>(-answer);
      weir::finish(traversals(), charge, answer, *this);
      break;
    }
  }
  return true;
}

void SupervisedAdmission::finish(const Charge& charge, int64_t result) {
  const Bytes moved{result > 0 && moves_data(sides_.front().op) ? static_cast<uint64_t>(result) : 0};
  for (const InlineTraversal& traversal : traversals()) {
    Activity& activity = traversal.stack().header().activity;
    if (activity.is_watched())
      activity.note(traversal.request(), {moved, charge.total.calls}, now() - began_at_, now());
  }
  const Bytes unpaid = weir::finish(traversals(), charge, result, *this);
  if (Charge arrears{.total = {.bytes = unpaid}, .is_in_arrears = true, .has_waited = true}; unpaid > 0_B) pay(arrears);
  for (const Grant& grant : grants()) {
    if (moved > charge.total.bytes && !has_given_up_) ask(grant, {.bytes = moved - charge.total.bytes});
  }
}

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
    sleep(std::atomic<uint32_t>{0}, 0, Instant::max());
    if (has_given_up_ || is_expedited()) return segment;
  }
}

void SupervisedAdmission::give_up_on(guest::MappedStack& stack, TaskQueue& queue) {
  queue.given_up_until = now() + time_given_up;
  queue.refused_since.reset();
  stack.given_up_until_ns = queue.given_up_until.time_since_epoch().count();
}

TaskQueue* SupervisedAdmission::queue_to(guest::MappedStack& stack) {
  TaskQueue& queue = task_.queues[stack.shape->id];
  if (queue.size != 0 && queue.end.state() == QueueState::open) return &queue;
  queue.close();
  if (now() < queue.given_up_until) return nullptr;
  const size_t size = Rings::buffers_offset(1) + guest::Queues::text_size;
  const ScopedDescriptor segment = ask_for_queue(stack, queue);
  if (has_given_up_ || (!segment && is_expedited())) return nullptr;
  std::byte* memory = segment ? guest::map_memory(size, PROT_READ | PROT_WRITE, MAP_SHARED, segment.get()) : nullptr;
  if (memory == nullptr) {
    give_up_on(stack, queue);
    if (stack.is_current()) task_.report_problem("a queued stack gives Weir's supervisor no queue");
    return nullptr;
  }
  queue.end = RingClient{{{memory, size}, 1}};
  queue.size = size;
  queue.refused_since.reset();
  stack.given_up_until_ns = 0;
  return &queue;
}

/// The supervisor never learns when a call ends, so a grant is given back at once and holds no place in a scheduler.
int64_t SupervisedAdmission::ask(const Grant& grant, Cost due) {
  before_blocking();
  TaskQueue* queue = queue_to(*grant.stack);
  if (queue == nullptr) return 0;
  const Caller& caller = task_.caller();
  Description description{.size = size_.count,
                          .data = due.bytes.count,
                          .message = Message::ask,
                          .op = grant.side->op,
                          .is_continuation = due.calls == 0};
  description.path_length = static_cast<uint16_t>(std::min<size_t>(grant.side->path.size(), 4096));
  description.context_length = static_cast<uint8_t>(std::min<size_t>(caller.context.size(), 240));
  description.thread_length = static_cast<uint8_t>(std::min<size_t>(caller.thread.size(), 15));
  char* text = reinterpret_cast<char*>(queue->end.rings().buffers.data());
  text = std::copy_n(grant.side->path.begin(), description.path_length, text);
  text = std::copy_n(caller.context.begin(), description.context_length, text);
  std::copy_n(caller.thread.begin(), description.thread_length, text);
  queue->end.push(description);
  queue->end.ring();

  RingClient::Wait wait = RingClient::Wait::not_yet;
  while (!is_expedited() && (wait = queue->end.wait(longest_sleep, task_.timeout())) == RingClient::Wait::not_yet) {
    if ((has_given_up_ = timeout_.has_run_out())) break;
  }
  if (!has_given_up_ && wait == RingClient::Wait::not_yet) {
    wait = wait_or_hurry(
        queue->end, 0, true, task_.timeout(), [](bool /*has_waited*/) { return true; }, RingClient::sleep_on);
  }
  if (wait != RingClient::Wait::ready) queue->close();
  if (wait == RingClient::Wait::runtime_gone) {
    give_up_on(*grant.stack, *queue);
    task_.report_problem("a queued stack has stopped answering");
  }
  const RingClient::Answer answer = wait == RingClient::Wait::ready ? queue->end.pop() : RingClient::Answer{};
  if (answer.is_grant) {
    queue->end.push({.argument = due.bytes.count, .message = Message::report});
    queue->end.ring();
  }
  // These say that the stack is going, or cannot grant. They are no errors of the program's call.
  const bool is_no_error = answer.result == -ESHUTDOWN || answer.result == -ECANCELED || answer.result == -EOPNOTSUPP;
  return answer.is_grant || is_no_error ? 0 : answer.result;
}

Instant SupervisedAdmission::now() { return machine_clock().now(); }

void SupervisedAdmission::sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
  before_blocking();
  has_given_up_ = has_given_up_ || timeout_.has_run_out();
  if (!has_given_up_) futex_wait(word, seen, std::min(time - now(), longest_sleep));
}

}  // namespace weir::supervisor
