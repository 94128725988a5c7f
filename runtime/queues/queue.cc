#include "runtime/queues/queue.hpp"

#include <climits>
#include <weir/completions.hpp>

namespace weir {
namespace {

static_assert(max_queue_depth <= slots_in_a_queue);

/// So that one busy queue does not keep its worker from the others.
constexpr uint32_t batch_size = 32;
/// The kernel moves less than this in one call, so no client can put a limit further in debt.
constexpr uint64_t largest_transfer = (2_GiB).count;

/// Copies word by word: a load that spans two recent stores waits for all earlier stores, and stores to a ring miss the
/// cache. The reads are volatile, so that the compiler does not read the ring again after a member has been checked.
void copy(const Description& from, Description& to) {
  using Word [[gnu::may_alias]] = uint64_t;
#pragma GCC unroll 8
  for (size_t index = 0; index < sizeof(Description) / sizeof(Word); ++index) {
    reinterpret_cast<Word*>(&to)[index] = reinterpret_cast<const volatile Word*>(&from)[index];
  }
}

bool fits(std::span<std::byte> buffers, uint64_t offset, uint64_t size) {
  return offset <= buffers.size() && size <= buffers.size() - offset;
}

}  // namespace

Queue::Queue(uint64_t id, Owner owner, const Rings& rings, std::shared_ptr<void> memory, std::shared_ptr<Engine> engine)
    : id_{id},
      owner_{std::move(owner)},
      caller_{owner_.user, owner_.group, owner_.pid, owner_.other_groups, owner_.program, owner_.resolved_program,
              owner_.job,  {},           {},         owner_.account},
      request_template_{.caller = &caller_, .id = {id_, 0}},
      rings_{rings},
      memory_{std::move(memory)},
      engine_{std::move(engine)},
      slots_(rings.depth) {}

void Queue::serve() {
  OffloadedWork* offload = nullptr;
  {
    const EngineLock lock{*engine_};
    take(batch_size);
    if (offloads_.empty() || is_computing_) return;
    offload = offloads_.front();
    offloads_.pop_front();
    is_computing_ = true;
  }
  offload->run(offload->argument);
  const EngineLock lock{*engine_};
  is_computing_ = false;
  has_offloads_ = !offloads_.empty();
  engine_->pipeline().end_offload(*offload);
}

void Queue::take_all() {
  {
    // The lock is taken even if the ring is empty, since a worker may be in the middle of a report.
    const EngineLock lock{*engine_};
    take(2 * rings_.depth);
  }
  if (engine_->needs_poll()) engine_->pool().wake(*engine_);
}

/// Takes nothing while offloaded work is pending, so that no request overtakes one that is being computed.
void Queue::take(uint32_t most) {
  for (uint32_t count = 0; count < most && is_open() && !has_offloads_.load(std::memory_order_relaxed); ++count) {
    const uint64_t number = taken() + 1;
    const Submission& entry = rings_.submission(number);
    if (entry.number.load(std::memory_order_acquire) != number) return;
    Description description;
    copy(entry.description, description);
    if (count > 0) __builtin_prefetch(&rings_.submission(number + 4));
    if (description.slot >= rings_.depth) return shut(QueueState::dropped);

    RequestState* request = slots_[description.slot];
    if (description.message == Message::expedite) [[unlikely]] {
      set_taken(number);
      // A client that makes its own calls could skip the limits anyway. A stack that holds the data enforces them.
      if (request != nullptr && (request->asks_permission || is_privileged(owner_.user))) {
        engine_->canceller().expedite(*request);
      }
      continue;
    }
    const bool is_report = description.message == Message::report;
    if (request != nullptr && !(is_report && request->state == RequestState::State::granted))
      return shut(QueueState::dropped);
    if (!is_report) {
      Submission& record = rings_.records[description.slot];
      copy(description, record.description);
      record.number.store(number, std::memory_order_release);
    }
    set_taken(number);

    // A report for an empty slot is for a grant that a runtime gave before it was killed.
    if (!is_report) {
      accept(number, description, false);
    } else if (request != nullptr) {
      request->grant.is_untimed = (description.flags & is_untimed) != 0;
      if ((description.flags & is_nominal) != 0) request->timed_since = {};
      engine_->pipeline().report(*request,
                                 std::min<int64_t>(static_cast<int64_t>(description.argument), largest_transfer),
                                 Duration{std::min<uint64_t>(description.size, Duration{24h}.count())});
    }
  }
}

void Queue::accept(uint64_t number, const Description& description, bool is_replayed) {
  Pipeline& pipeline = engine_->pipeline();
  RequestState& request = pipeline.new_request();
  // Member by member: an initializer is built on the stack and copied, which stalls as in `copy`.
  static_cast<Request&>(request) = request_template_;
  request.kind = pipeline.kind;
  request.op = description.op;
  request.size = {description.size};
  request.offset = description.offset;
  request.argument = description.argument;
  request.flags = description.flags;
  request.device_queue = description.device_queue;
  request.asks_permission = description.message != Message::request;
  request.is_replayed = is_replayed;
  request.id.number = number * slots_in_a_queue + description.slot;
  request.source = this;
  request.slot = description.slot;
  slots_[request.slot] = &request;
  ++in_flight_;
  if (const int error = describe(request, description); error != 0) return pipeline.refuse(request, error);
  pipeline.start(request);
}

/// Returns 0, or a negated errno.
int Queue::describe(RequestState& request, const Description& description) {
  if (description.message > Message::arrears || static_cast<size_t>(request.op) >= op_names.size()) return -EINVAL;
  request.total.calls = description.is_continuation != 0 && request.asks_permission ? 0 : 1;
  if (request.asks_permission) {
    if (moves_data(request.op)) request.total.bytes = Bytes{std::min(description.data, largest_transfer)};
    if (description.message == Message::nested_ask) request.grant.ask = RequestState::Grant::Ask::nested;
    if (description.message == Message::arrears) request.grant.ask = RequestState::Grant::Ask::arrears;
    request.grant.was_counted = description.message == Message::arrears && description.flags != uncounted_arrears;
    request.grant.can_write_back = (description.flags & can_write_back) != 0;
    request.flags &= ~(describes_call | takes_reply | can_write_back);
    if ((description.flags & describes_call) == 0) {
      if (!fits(rings_.buffers, description.offset, description.argument)) return -EFAULT;
      request.data = rings_.buffers.subspan(std::exchange(request.offset, 0), description.argument);
    }
  } else if (request.op != Op::discard && request.size > 0_B) {
    if (!fits(rings_.buffers, description.data, description.size)) return -EFAULT;
    request.data = rings_.buffers.subspan(description.data, description.size);
    request.buffers = rings_.buffers;
    if (moves_data(request.op)) request.total.bytes = request.size;
  }

  const size_t tags = size_t{description.context_length} + description.thread_length;
  const size_t length = tags + description.path_length + description.target_length;
  if (length == 0) return 0;
  if (description.path_length > PATH_MAX || description.target_length > PATH_MAX) return -ENAMETOOLONG;
  if (!fits(rings_.buffers, description.text, length)) return -EFAULT;
  if (request.asks_permission && (description.flags & takes_reply) != 0) {
    if (!fits(rings_.buffers, description.text + length, reply_room)) return -EFAULT;
    request.call.room = rings_.buffers.subspan(description.text + length, reply_room);
  }
  request.text.assign(reinterpret_cast<const char*>(&rings_.buffers[description.text]), length);
  auto next = [at = request.text.data()](size_t size) mutable {
    return std::string_view{std::exchange(at, at + size), size};
  };
  request.path = next(description.path_length);
  request.target = next(description.target_length);
  if (tags == 0) return 0;
  request.tagged_caller = caller_;
  request.tagged_caller.context = next(description.context_length);
  request.tagged_caller.thread = next(description.thread_length);
  request.caller = &request.tagged_caller;
  return 0;
}

/// `recover` relies on the order of these writes.
void Queue::complete(uint16_t slot, Completion::Kind kind, int64_t result) {
  Completion& entry = rings_.completion(++completed_);
  if (rings_.depth > 16) cpu::prefetch_to_write(&rings_.completion(completed_ + 8));
  entry.slot = slot;
  entry.kind = kind;
  entry.result = result;
  entry.number.store(completed_, std::memory_order_release);
  if (kind == Completion::Kind::grant || kind == Completion::Kind::grant_and_write_back) {
    rings_.records[slot].description.message = Message::granted;
  } else {
    rings_.records[slot].number.store(0, std::memory_order_release);
  }
  header().completed.store(completed_, std::memory_order_release);
}

void Queue::end(const RequestState& request, bool was_granted) {
  slots_[request.slot] = nullptr;
  --in_flight_;
  if (was_granted) return expire(request);
  if (request.call.outcome == CallState::Outcome::answered && request.result >= 0) [[unlikely]] {
    return complete(request.slot, Completion::Kind::answer, static_cast<int64_t>(request.call.size));
  }
  complete(request.slot, Completion::Kind::result, request.result);
}

void Queue::grant(const RequestState& request) {
  const bool is_redirected = request.call.outcome == CallState::Outcome::redirected;
  const bool writes_back = request.grant.can_write_back && request.pipeline->view().writes_back(request);
  complete(request.slot, writes_back ? Completion::Kind::grant_and_write_back : Completion::Kind::grant,
           is_redirected ? static_cast<int64_t>(request.call.size) : 0);
}

void Queue::expire(const RequestState& request) {
  rings_.records[request.slot].number.store(0, std::memory_order_release);
}

void Queue::compute(OffloadedWork& offload) {
  offloads_.push_back(&offload);
  if (!has_offloads_.exchange(true)) engine_->pool().wake(*this);
}

const std::atomic<uint32_t>* Queue::flush() {
  const uint32_t sleeper = header().sleeper.exchange(doorbell::nobody);
  if (const int pipe = pipe_; sleeper == doorbell::watcher && pipe >= 0) std::ignore = ::write(pipe, "", 1);
  return sleeper == doorbell::thread ? &header().sleeper : nullptr;
}

void Queue::recover() {
  const EngineLock lock{*engine_};
  taken_ = header().taken.load();
  completed_ = header().completed;
  // The runtime may have died between giving an answer and noting that it had.
  if (const Completion& last = rings_.completion(completed_ + 1); last.number == completed_ + 1) {
    rings_.records[last.slot & (rings_.depth - 1)].number = 0;
    header().completed = ++completed_;
  }
  std::vector<std::pair<uint64_t, Description>> unfinished;
  for (uint32_t slot = 0; slot < rings_.depth; ++slot) {
    const uint64_t number = rings_.records[slot].number;
    Description description;
    copy(rings_.records[slot].description, description);
    // A request whose number is beyond `taken` is still in the ring.
    if (number != 0 && number <= taken() && description.message != Message::granted && description.slot == slot) {
      unfinished.emplace_back(number, description);
    } else {
      rings_.records[slot].number = 0;
    }
  }
  std::ranges::sort(unfinished, {}, [](const auto& each) { return each.first; });
  for (const auto& [number, description] : unfinished) accept(number, description, true);
  // The runtime may also have died before it woke the client.
  header().sleeper = pipe_ >= 0 ? doorbell::watcher : doorbell::thread;
  engine_->pipeline().note_answer(*this);
}

void Queue::shut(QueueState reason) {
  if (!is_open_.exchange(false)) return;
  engine_->canceller().cancel(*this);
  header().state = reason;
  engine_->pipeline().note_answer(*this);
}

void Queue::close(QueueState reason) {
  {
    const EngineLock lock{*engine_};
    // A process that has just ended may have left a report.
    take(2 * rings_.depth);
    shut(reason);
  }
  engine_->pool().wake(*engine_);
}

bool Queue::retire() {
  const EngineLock lock{*engine_};
  if (in_flight_ > 0) return false;
  engine_->forget(rings_.buffers);
  return true;
}

}  // namespace weir
