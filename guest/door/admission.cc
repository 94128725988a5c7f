#include "guest/door/admission.hpp"

#include <algorithm>
#include <new>
#include <weir/hash.hpp>

#include "guest/door/copies.hpp"

namespace weir::guest {

bool is_governable(std::string_view path, Op op) {
  if (path.empty() || is_within(path, "/proc") || is_within(path, "/sys")) return false;
  return !is_metadata(op) || !is_within(path, "/dev") || is_within(path, "/dev/shm");
}

/// Before a call and after it, since the daemon may fall asleep during a long one.
[[gnu::always_inline]] inline void Admission::wake_runtimes() {
  for (const InlineTraversal& traversal : traversals()) {
    std::atomic<uint32_t>& is_asleep = traversal.stack().header().is_runtime_asleep;
    // A program's own seccomp filter might kill it for the system call.
    if (is_asleep.load(std::memory_order_relaxed) != 0 && may_block()) wake_if_asleep(is_asleep);
  }
}

[[gnu::always_inline]] inline void Admission::ask_stacks(Cost cost, Bytes paid) {
  has_missed_stack_ = false;
  charge_ = {.total = cost, .paid = paid};
  refusal_ = 0;
  for (const Side& side : sides_) states_[index_of(side)] = {.room = side.room};
  rebind();
  wake_runtimes();
  const auto is_watched = [](const InlineTraversal& each) { return each.stack().header().activity.is_watched(); };
  const bool is_implied = (sides_.front().flags & call_flag::is_implied) != 0;
  watched_since_ = !is_implied && std::ranges::any_of(traversals(), is_watched) ? now() : Instant{};
  pay();
  for (const InlineTraversal& traversal : traversals()) traversal.stack().note_process(traversal.request());
  // After the inline limits, so that the call holds no place in a scheduler while one of those makes it wait.
  if (grant_count_ > 0 && !is_abandoned_ && !charge_.ended) obtain_grants();
}

Admission::Outcome Admission::admit(Cost cost, Bytes paid) {
  // A runtime stops serving a stack once the stack is inline, and its new shape must then decide.
  constexpr int most_tries = 16;
  for (int tries = 1;; ++tries) {
    ask_stacks(cost, paid);
    if (!has_missed_stack_ || is_abandoned_ || charge_.ended || tries == most_tries) [[likely]] {
      break;
    }
    report_grants(-EINTR);
    weir::finish(traversals(), charge_, -EINTR, *this);
  }
  if (is_abandoned_) return Outcome::abandoned;
  if (ticks_ != nullptr) [[unlikely]] {
    granted_at_ = time_by(*ticks_);
    waited_ += charge_.waited;
    if (began_ == Instant{}) began_ = granted_at_ - charge_.waited;
  }
  if (charge_.ended) [[unlikely]] {
    return end_early();
  }
  if (states_[0].outcome == CallState::Outcome::copied) [[unlikely]] {
    check_copy();
  }
  return traversal_count_ + grant_count_ > 0 ? Outcome::granted : Outcome::ungoverned;
}

void Admission::check_copy() {
  CallState& state = states_[0];
  state.room[state.size] = std::byte{0};
  if (state.copy.checks_copy || tag_at(AT_FDCWD, reinterpret_cast<char*>(state.room.data())) == state.copy.tag) return;
  reject_copy();
  state.outcome = CallState::Outcome::unchanged;
}

/// A module has refused or answered the call.
Admission::Outcome Admission::end_early() {
  if (*charge_.ended == kills_caller) {
    kill_caller();
    charge_.ended = -EINTR;
  }
  const int64_t result = std::min<int64_t>(*charge_.ended, 0);
  refusal_ = static_cast<int>(-result);
  if (ticks_ != nullptr) observe(result, Ending::last);
  weir::finish(traversals(), charge_, result, *this);
  return refusal_ != 0 ? Outcome::refused : Outcome::answered;
}

void Admission::rebind() {
  unbind();
  wants_thread_ = false;
  needs_ = Needs::nothing;
  ticks_ = nullptr;
  for (const Side& side : sides_) offsets_[index_of(side)] = side.offset;
  bind();
  if (traversal_count_ + grant_count_ > 0) caller_ = find_caller(wants_thread_);
}

bool Admission::is_bound(const StackView& stack) const {
  const StackId id = stack.shape->id;
  return std::ranges::any_of(traversals(), [&](const InlineTraversal& each) { return each.stack().shape->id == id; }) ||
         std::any_of(grants_.begin(), grants_.begin() + static_cast<ptrdiff_t>(grant_count_),
                     [&](const Grant& each) { return each.stack->shape->id == id; });
}

bool Admission::has_room() const {
  return (traversal_count_ + 1) * sizeof(InlineTraversal) <= room_.size() && grant_count_ < grants_.size();
}

Request Admission::request_for(const Side& side, std::string_view path) const {
  const uint64_t offset = offsets_[index_of(side)];
  return {.op = side.op,
          .size = size_,
          .path = path,
          .caller = &caller_,
          .offset = offset == unknown_offset && !moves_data(side.op) ? 0 : offset,
          .argument = side.argument,
          .target = side.target,
          .flags = side.flags,
          .asks_permission = true};
}

bool Admission::add(const StackView& stack, const Side& side, std::string_view path) {
  const Needs needs = stack.needs();
  const bool is_beneath = path.size() != side.path.size();
  const bool is_repeat = ((side.flags & call_flag::is_second_path) != 0 || is_beneath) && is_bound(stack);
  if ((side.flags & call_flag::is_implied) != 0 || is_repeat || is_beneath) {
    const bool is_for_caches = side.op == Op::lock || moves_data(side.op);
    const Needs audience = is_for_caches ? Needs::copies : Needs::exact_paths;
    if (!includes(needs, side.op == Op::close ? Needs::observations : audience)) return false;
  }
  if (needs != Needs::nothing) [[unlikely]] {
    needs_ = needs_ | needs;
    if (includes(needs, Needs::durations)) ticks_ = &stack.extension().ticks;
    uint64_t& offset = offsets_[index_of(side)];
    if (includes(needs, Needs::offsets) && moves_data(side.op) && offset == unknown_offset)
      offset = find_position(side);
    if (includes(needs, Needs::copies)) {
      CopyState& state = states_[index_of(side)].copy = {side.copy};
      state.may_block = may_block();
      describe_descriptor(side, state);
    }
  }
  wants_thread_ = wants_thread_ || stack.shape->reads_thread;
  if (!stack.is_queued()) {
    auto* traversal = new (room_.data() + traversal_count_++ * sizeof(InlineTraversal)) InlineTraversal;
    Request request = request_for(side, path);
    // The call is not made on that directory, so nothing redirects it, as with a descriptor.
    if (is_beneath) request.flags |= call_flag::is_implied | call_flag::on_descriptor;
    traversal->bind(stack, request, &states_[index_of(side)], is_repeat, this);
    return true;
  }
  // In order of id, so that two calls never each hold a grant that the other waits for.
  size_t place = grant_count_++;
  for (; place > 0 && grants_[place - 1].stack->shape->id > stack.shape->id; --place)
    grants_[place] = grants_[place - 1];
  grants_[place] = {&stack, &side, nullptr, path, is_repeat};
  return true;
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
  const Instant asked_at = ticks_ != nullptr ? time_by(*ticks_) : Instant{};
  StackId last{};
  for (Grant& grant : grants()) {
    // The second side of a copy must not wait for the place that the first side holds.
    const bool is_second_side = holds_grants() && std::exchange(last, grant.stack->shape->id) == grant.stack->shape->id;
    const int error = ask(grant, is_call_nested || is_second_side ? Message::nested_ask : Message::ask,
                          grant.is_repeat ? Cost{} : due);
    if (error != 0 || states_[0].outcome == CallState::Outcome::answered) charge_.ended = -error;
    if (charge_.ended || is_abandoned_) {
      report_grants(is_abandoned_ ? -EINTR : -error);
      break;
    }
  }
  if (ticks_ != nullptr) charge_.waited += time_by(*ticks_) - asked_at;
}

int Admission::ask(Grant& grant, Message message, Cost due) {
  int error = 0;
  RingClient* queue = borrow_queue(grant, message, error);
  if (queue == nullptr) return after_no_verdict(grant, error);
  const Request request = request_for(*grant.side, head_of(grant.path, PATH_MAX));
  CallState& state = states_[index_of(*grant.side)];
  uint32_t flags = request.flags | describes_call | can_write_back | (state.room.empty() ? 0 : takes_reply);
  if (grant.path.size() != grant.side->path.size()) flags |= call_flag::is_implied | call_flag::on_descriptor;
  const bool is_arrears = message == Message::arrears;
  if (is_arrears) flags = holds_grants() ? 0 : uncounted_arrears;
  const RingClient::Answer answer =
      queue->call({.offset = is_arrears ? 0 : request.offset,
                   .size = size_.count,
                   .data = due.bytes.count,
                   .argument = is_arrears ? 0 : request.argument,
                   .flags = flags,
                   .message = message,
                   .op = request.op,
                   .is_continuation = due.calls == 0},
                  {request.path, head_of(request.target, PATH_MAX), caller_.context, caller_.thread}, *this);
  is_granted_write_back_ = is_granted_write_back_ || answer.writes_back;
  const bool is_redirected = answer.is_grant && answer.result > 0 && state.outcome == CallState::Outcome::unchanged;
  if ((answer.is_answered || is_redirected) && !state.room.empty()) {
    const std::span reply = queue->reply(answer);
    std::ranges::copy(reply, state.room.begin());
    state.size = reply.size();
    state.outcome = is_redirected ? CallState::Outcome::redirected : CallState::Outcome::answered;
  }
  if (answer.is_grant && !holds_grants()) queue->report(static_cast<int64_t>(due.bytes.count), {}, is_untimed);
  if (!answer.is_grant && !answer.is_answered) return after_no_verdict(grant, return_queue(grant, *queue, answer));
  if (!answer.is_grant || !holds_grants()) return return_queue(grant, *queue, answer);
  grant.queue = queue;
  return 0;
}

int Admission::after_no_verdict(const Grant& grant, int error) {
  if (error == 0 && !grant.stack->is_current()) has_missed_stack_ = true;
  return error;
}

void Admission::report_grants(int64_t result, Ending ending) {
  for (Grant& grant : grants()) {
    RingClient* queue = std::exchange(grant.queue, nullptr);
    if (queue == nullptr) continue;
    const uint32_t flags = ending == Ending::nominal ? is_nominal : (ending == Ending::untimed ? is_untimed : 0);
    if (is_mapped(*queue)) queue->report(result, states_[0].duration, flags);
    return_queue(grant, *queue, {});
  }
}

void Admission::finish(int64_t result, Ending ending) {
  const Bytes moved{result > 0 && moves_data(sides_.front().op) ? static_cast<uint64_t>(result) : 0};
  if (ticks_ != nullptr) [[unlikely]] {
    const Duration took =
        ending == Ending::untimed ? Duration{} : std::max<Duration>(time_by(*ticks_) - granted_at_, 1ns);
    states_[0].duration = states_[1].duration = took;
    took_ += took;
  }
  report_grants(result, ending);
  if (watched_since_ != Instant{}) [[unlikely]] {
    latency_ = now() - watched_since_;
    note_activity({moved, charge_.total.calls}, ending);
  }
  if (ticks_ != nullptr) [[unlikely]] {
    moved_ += moved;
    if (ending != Ending::piece && ending != Ending::nominal) observe(result, ending);
  }
  const Bytes unpaid = weir::finish(traversals(), charge_, result, *this);
  wake_runtimes();
  for (Grant& grant : grants()) {
    if (moved > granted_bytes_ && (grant.stack->shape->has_limits || !holds_grants()) && !is_abandoned_) {
      ask(grant, Message::arrears, {.bytes = moved - granted_bytes_});
    }
  }
  if (unpaid == 0_B) return;
  charge_ = {.total = {.bytes = unpaid}, .is_in_arrears = true, .has_waited = true};
  pay();
}

/// An observer sees a large call whole.
[[gnu::noinline]] void Admission::observe(int64_t result, Ending ending) {
  // The two files of a copy share its time.
  const bool is_shared =
      moves_data(sides_.front().op) && sides_.size() == 2 && !sides_[0].path.empty() && !sides_[1].path.empty();
  for (const InlineTraversal& traversal : traversals()) {
    traversal.each_observer([&](Observe hook, std::span<std::byte> shared) {
      const Request& request = traversal.request();
      const Side& side = sides_[static_cast<size_t>(traversal.call() - states_.data())];
      const uint64_t before =
          moved_.count - static_cast<uint64_t>(moves_data(side.op) ? std::max<int64_t>(result, 0) : 0);
      const Duration duration = (took_ + waited_) / (is_shared ? 2 : 1);
      Observation ended{.op = side.op,
                        .is_timed = ending != Ending::untimed,
                        .result = moved_ > 0_B ? static_cast<int64_t>(moved_.count) : std::min<int64_t>(result, 0),
                        .offset = request.offset - (request.offset != unknown_offset ? before : 0),
                        .began = began_ + (is_shared && side.op == Op::write ? duration : Duration{}),
                        .duration = duration,
                        .waited = waited_ / (is_shared ? 2 : 1),
                        .path = request.path,
                        .path_hash = mix(0, request.path),
                        .caller = &caller_};
      add_hints(side, ended);
      hook(ended, shared);
    });
  }
}

bool Admission::wants_duration() const {
  const auto wants = [](const InlineTraversal& each) {
    return includes(each.stack().needs_of_modules(), Needs::durations) || each.stack().is_timed(each.request());
  };
  // Only the runtime knows the channel in a queued stack.
  return includes(needs_, Needs::durations) && (grant_count_ > 0 || std::ranges::any_of(traversals(), wants));
}

bool Admission::writes_back() const {
  const auto asks = [](const InlineTraversal& each) { return each.stack().writes_back(each.request()); };
  return is_granted_write_back_ || std::ranges::any_of(traversals(), asks);
}

void Admission::note_activity(Cost moved, Ending ending) const {
  if (watched_since_ == Instant{}) return;
  for (const InlineTraversal& traversal : traversals()) {
    // Its wait alone would pass for a good latency.
    if (ending == Ending::untimed && traversal.stack().is_timed(traversal.request())) moved.calls = 0;
    Activity& activity = traversal.stack().header().activity;
    if (activity.is_watched()) activity.note(traversal.request(), moved, latency_, watched_since_ + latency_);
  }
}

void AttachedAdmission::bind() {
  epoch_ = stacks_.epoch();
  for (const Side& side : sides_) {
    if (is_governable(side.path, side.op)) bind_path(side, side.path);
  }
  // A rename of a directory moves the guarded trees beneath it.
  if (sides_.front().op != Op::rename || !includes(stacks_.needs(), Needs::exact_paths)) return;
  for (const Side& side : sides_) {
    stacks_.for_each_guarded_directory([&](std::string_view directory) {
      if (!side.path.empty() && directory.size() > side.path.size() && is_within(directory, side.path)) {
        bind_path(side, directory);
      }
    });
  }
}

void AttachedAdmission::bind_path(const Side& side, std::string_view path) {
  std::array<MappedStack*, max_stacks_of_a_file> found;
  for (MappedStack* stack : std::span{found}.first(stacks_.find(path, found))) {
    if (!has_room() || !add(*stack, side, path)) stack->release();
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
