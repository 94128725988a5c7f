#include "admission.hpp"

#include <csignal>
#include <weir/hash.hpp>

#include "copies.hpp"
#include "guest/attach/control_call.hpp"
#include "guest/door/queues.hpp"
#include "leader_followers.hpp"

namespace weir::supervisor {
namespace {

constexpr Duration longest_sleep = 25ms;
constexpr Duration time_given_up = 1s;

/// Threads share their descriptors, and Go moves a reader from thread to thread, so these belong to no Task. A module
/// checks a hint before use, so a collision costs only a search.
Observation::Hint& file_hint(uint32_t process, int descriptor) {
  static constinit std::array<Observation::Hint, 8192> hints{};
  return hints[(mix(0, uint64_t{process}) + static_cast<uint64_t>(descriptor)) % hints.size()];
}

}  // namespace

void clear_file_hint(uint32_t process, int descriptor) { file_hint(process, descriptor) = {}; }

void SupervisedAdmission::add_hints(const Side& side, Observation& ended) {
  ended.thread = static_cast<uint32_t>(task_.thread());
  ended.thread_hint = &task_.thread_hint;
  if (descriptor_of(side) >= 0) ended.file_hint = &file_hint(task_.caller().pid, descriptor_of(side));
}

uint64_t SupervisedAdmission::find_position(const Side& side) {
  return descriptor_of(side) >= 0 ? static_cast<uint64_t>(task_.position(descriptor_of(side)).offset) : unknown_offset;
}

void SupervisedAdmission::describe_descriptor(const Side& side, CopyState& state) {
  state.descriptor = std::max(descriptor_of(side), side.copy.descriptor);
  if (state.descriptor < 0 || state.tag != 0) return;
  state.tag = copy_tag_of(task_, state.descriptor);
  if (guest::outdates_copies(side)) state.inode = task_.position(state.descriptor).inode;
}

void SupervisedAdmission::say(std::string_view message) {
  task_.say(guest::MessageText{}.append_escaped(message).view());
}

void SupervisedAdmission::kill_caller() {
  // 0 would mean the supervisor's own process group.
  if (const auto process = static_cast<pid_t>(task_.caller().pid); process > 0) ::kill(process, SIGKILL);
}

/// An implied request may be made while its call holds a grant.
bool SupervisedAdmission::is_nested() { return (sides_.front().flags & call_flag::is_implied) != 0; }

TaskQueue& SupervisedAdmission::spare_queue(StackId stack) {
  for (auto [each, end] = task_.queues.equal_range(stack); each != end; ++each) {
    if (!each->second.is_lent) return each->second;
  }
  return task_.queues.emplace(std::piecewise_construct, std::tuple{stack}, std::tuple{})->second;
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
  TaskQueue& queue = spare_queue(stack.shape->id);
  queue.is_lent = queue.rings().header != nullptr && queue.state() == QueueState::open;
  if (queue.is_lent) return &queue;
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
  queue.is_lent = true;
  return &queue;
}

int SupervisedAdmission::return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) {
  static_cast<TaskQueue&>(queue).is_lent = false;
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
