#include "guest/door/admission.hpp"

#include <algorithm>
#include <new>

namespace weir::guest {
namespace {

/// In /dev, only the data of block devices is storage, and whatever is put in shared memory.
bool is_governable(const Side& side) {
  if (side.path.empty() || is_within(side.path, "/proc") || is_within(side.path, "/sys")) return false;
  return !is_metadata(side.op) || !is_within(side.path, "/dev") || is_within(side.path, "/dev/shm");
}

}  // namespace

Admission::Outcome Admission::admit(Cost cost, Bytes paid) {
  charge_ = {.total = cost, .paid = paid};
  refusal_ = 0;
  rebind();
  const auto is_watched = [](const InlineTraversal& each) { return each.stack().header().activity.is_watched(); };
  watched_since_ = std::ranges::any_of(traversals(), is_watched) ? now() : Instant{};
  pay();
  // After the inline limits, so that the call holds no place in a scheduler while one of those makes it wait.
  if (grant_count_ > 0 && !is_abandoned_) obtain_grants();
  if (is_abandoned_) return Outcome::abandoned;
  if (refusal_ == 0) return traversal_count_ + grant_count_ > 0 ? Outcome::granted : Outcome::ungoverned;
  weir::finish(traversals(), charge_, -refusal_, *this);
  return Outcome::refused;
}

void Admission::rebind() {
  unbind();
  wants_thread_ = false;
  bind();
  if (traversal_count_ + grant_count_ > 0) caller_ = find_caller(wants_thread_);
}

void Admission::add(const StackView& stack, const Side& side) {
  wants_thread_ = wants_thread_ || stack.shape->reads_thread;
  if (!stack.shape->is_queued) {
    auto* traversal = new (room_.data() + traversal_count_++ * sizeof(InlineTraversal)) InlineTraversal;
    traversal->bind(stack, {.op = side.op, .size = size_, .path = side.path, .caller = &caller_});
    return;
  }
  // In order of id, so that two calls never each hold a grant that the other waits for.
  size_t place = grant_count_++;
  for (; place > 0 && grants_[place - 1].stack->shape->id > stack.shape->id; --place)
    grants_[place] = grants_[place - 1];
  grants_[place] = {&stack, &side, nullptr};
}

void Admission::pay() {
  while (traversal_count_ > 0 && !weir::admit(traversals(), charge_, *this) && !is_abandoned_) rebind();
}

void Admission::obtain_grants() {
  Cost due = charge_.total;
  const auto has_limits = [](const Grant& grant) { return grant.stack->shape->has_limits; };
  if (due.bytes > 0_B && !charge_.has_waited && std::ranges::any_of(grants(), has_limits)) {
    due.bytes = std::min(due.bytes, expected_bytes(due.bytes));
  }
  granted_bytes_ = due.bytes;
  const bool is_call_nested = is_nested();
  StackId last{};
  for (Grant& grant : grants()) {
    // The second side of a copy must not wait for the place that the first side holds.
    const bool is_second_side = holds_grants() && std::exchange(last, grant.stack->shape->id) == grant.stack->shape->id;
    refusal_ = ask(grant, is_call_nested || is_second_side ? Message::nested_ask : Message::ask, due);
    if (refusal_ != 0 || is_abandoned_) return report_grants(is_abandoned_ ? -EINTR : -refusal_);
  }
}

int Admission::ask(Grant& grant, Message message, Cost due) {
  int error = 0;
  RingClient* queue = borrow_queue(grant, message, error);
  if (queue == nullptr) return error;
  const std::string_view path = grant.side->path;
  const uint32_t flags = message == Message::arrears && !holds_grants() ? uncounted_arrears : 0;
  const RingClient::Answer answer = queue->call({.size = size_.count,
                                                 .data = due.bytes.count,
                                                 .flags = flags,
                                                 .message = message,
                                                 .op = grant.side->op,
                                                 .is_continuation = due.calls == 0},
                                                {head_of(path, PATH_MAX), {}, caller_.context, caller_.thread}, *this);
  if (answer.is_grant && !holds_grants()) queue->report(static_cast<int64_t>(due.bytes.count));
  if (!answer.is_grant || !holds_grants()) return return_queue(grant, *queue, answer);
  grant.queue = queue;
  return 0;
}

void Admission::report_grants(int64_t result) {
  for (Grant& grant : grants()) {
    RingClient* queue = std::exchange(grant.queue, nullptr);
    if (queue == nullptr) continue;
    if (is_mapped(*queue)) queue->report(result);
    return_queue(grant, *queue, {});
  }
}

void Admission::finish(int64_t result) {
  const Bytes moved{result > 0 && moves_data(sides_.front().op) ? static_cast<uint64_t>(result) : 0};
  report_grants(result);
  if (watched_since_ != Instant{}) [[unlikely]] {
    latency_ = now() - watched_since_;
    note_activity({moved, charge_.total.calls});
  }
  const Bytes unpaid = weir::finish(traversals(), charge_, result, *this);
  for (Grant& grant : grants()) {
    if (moved > granted_bytes_ && (grant.stack->shape->has_limits || !holds_grants()) && !is_abandoned_) {
      ask(grant, Message::arrears, {.bytes = moved - granted_bytes_});
    }
  }
  if (unpaid == 0_B) return;
  charge_ = {.total = {.bytes = unpaid}, .is_in_arrears = true, .has_waited = true};
  pay();
}

void Admission::note_activity(Cost moved) const {
  if (watched_since_ == Instant{}) return;
  for (const InlineTraversal& traversal : traversals()) {
    Activity& activity = traversal.stack().header().activity;
    if (activity.is_watched()) activity.note(traversal.request(), moved, latency_, watched_since_ + latency_);
  }
}

void AttachedAdmission::bind() {
  epoch_ = stacks_.epoch();
  for (const Side& side : sides_) {
    if (!is_governable(side)) continue;
    std::array<MappedStack*, max_stacks_of_a_file> found;
    for (MappedStack* stack : std::span{found}.first(stacks_.find(side.path, found))) add(*stack, side);
  }
}

void AttachedAdmission::unbind() {
  for (const InlineTraversal& traversal : traversals()) mapped(traversal.stack()).release();
  for (const Grant& grant : grants()) mapped(*grant.stack).release();
  Admission::unbind();
}

int AttachedAdmission::error_of(const RingClient::Answer& answer) {
  const auto error = static_cast<int>(std::max<int64_t>(-answer.result, 0));
  return error == ESHUTDOWN || error == ECANCELED || error == EOPNOTSUPP ? 0 : error;
}

}  // namespace weir::guest
