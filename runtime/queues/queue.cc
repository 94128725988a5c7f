#include "runtime/queues/queue.hpp"

#include <algorithm>
#include <climits>
#include <weir/completions.hpp>

namespace weir {
namespace {

static_assert(max_queue_depth <= slots_in_a_queue);

/// So that one busy queue does not keep its worker from the others.
constexpr uint32_t batch_size = 32;
/// The kernel moves less than this in one call, so no client can put a limit further in debt.
constexpr uint64_t largest_transfer = (2_GiB).count;

/// By words: a load that spans two recent stores waits for all before them, and those to a ring miss the cache.
/// Being volatile, the ring is not read again after a member was checked.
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

Queue::Queue(uint64_t id, Owner owner, const Rings& rings, std::shared_ptr<void> memory, std::shared_ptr<Engine> engine,
             WorkerPool& pool)
    : id_{id},
      owner_{std::move(owner)},
      caller_{owner_.user, owner_.group, owner_.pid, owner_.other_groups, owner_.program, owner_.resolved_program,
              owner_.job,  {},           {},         owner_.account},
      blank_{.caller = &caller_, .id = {id_, 0}},
      rings_{rings},
      memory_{std::move(memory)},
      engine_{std::move(engine)},
      pool_{pool},
      slots_(rings.depth) {}

void Queue::serve() {
  OffloadedWork* offload = nullptr;
  {
    const Engine::Turn turn{*engine_};
    take(batch_size);
    if (offloads_.empty() || is_computing_) return;
    offload = offloads_.front();
    offloads_.pop_front();
    is_computing_ = true;
  }
  offload->run(offload->argument);
  const Engine::Turn turn{*engine_};
  is_computing_ = false;
  has_offloads_ = !offloads_.empty();
  engine_->end_offload(*offload);
}

void Queue::settle() {
  {
    // Even with nothing in the ring: a worker may be in the middle of a report.
    const Engine::Turn turn{*engine_};
    take(2 * rings_.depth);
  }
  if (engine_->needs_tending()) pool_.wake(*engine_);
}

/// A request does not overtake one that is being computed.
void Queue::take(uint32_t most) {
  for (uint32_t count = 0; count < most && is_open() && !has_offloads_.load(std::memory_order_relaxed); ++count) {
    const uint64_t number = taken() + 1;
    const Submission& entry = rings_.submission(number);
    if (entry.number.load(std::memory_order_acquire) != number) return;
    Description description;
    copy(entry.description, description);
    if (count > 0) __builtin_prefetch(&rings_.submission(number + 4));
    if (description.slot >= rings_.depth) return shut(QueueState::dropped);

    RequestState* job = slots_[description.slot];
    if (description.message == Message::expedite) [[unlikely]] {
      header().taken.store(number, std::memory_order_release);
      taken_.store(number, std::memory_order_relaxed);
      // Whoever only asks could skip the limits anyway. A stack that holds the data enforces them on other users.
      if (job != nullptr && (job->asks_permission || may_skip_limits(owner_.user))) {
        engine_->expedite(*job);
      }
      continue;
    }
    const bool is_report = description.message == Message::report;
    const bool is_granted =
        job != nullptr && (job->state == RequestState::State::granted || job->state == RequestState::State::expired);
    if (job != nullptr && !(is_report && is_granted)) return shut(QueueState::dropped);
    if (!is_report) {
      Submission& record = rings_.records[description.slot];
      copy(description, record.description);
      record.number.store(number, std::memory_order_release);
    }
    header().taken.store(number, std::memory_order_release);
    taken_.store(number, std::memory_order_relaxed);

    // A report with no job is for the grant of a runtime that has died since.
    if (!is_report) {
      accept(number, description, false);
    } else if (job != nullptr) {
      engine_->report(*job, std::min<int64_t>(static_cast<int64_t>(description.argument), largest_transfer));
    }
  }
}

void Queue::accept(uint64_t number, const Description& description, bool is_replayed) {
  RequestState& job = engine_->new_job();
  // Member by member: an initializer is built on the stack and copied, which stalls as in `copy`.
  static_cast<Request&>(job) = blank_;
  job.kind = engine_->kind();
  job.op = description.op;
  job.size = {description.size};
  job.offset = description.offset;
  job.argument = description.argument;
  job.flags = description.flags;
  job.device_queue = description.device_queue;
  job.asks_permission = description.message != Message::request;
  job.is_replayed = is_replayed;
  job.id.number = number * slots_in_a_queue + description.slot;
  job.origin = this;
  job.slot = description.slot;
  slots_[job.slot] = &job;
  ++in_flight_;
  if (const int error = describe(job, description); error != 0) return engine_->refuse(job, error);
  engine_->start(job);
}

/// Returns 0, or a negated errno.
int Queue::describe(RequestState& job, const Description& description) {
  if (description.message > Message::arrears || static_cast<size_t>(job.op) >= op_names.size()) return -EINVAL;
  job.total.calls = description.is_continuation != 0 && job.asks_permission ? 0 : 1;
  if (job.asks_permission) {
    if (moves_data(job.op)) job.total.bytes = Bytes{std::min(description.data, largest_transfer)};
    job.is_nested = description.message == Message::nested_ask;
    job.is_in_arrears = description.message == Message::arrears;
    if (!fits(rings_.buffers, description.offset, description.argument)) return -EFAULT;
    job.data = rings_.buffers.subspan(std::exchange(job.offset, 0), description.argument);
  } else if (job.op != Op::discard && job.size > 0_B) {
    if (!fits(rings_.buffers, description.data, description.size)) return -EFAULT;
    job.data = rings_.buffers.subspan(description.data, description.size);
    job.buffers = rings_.buffers;
    if (moves_data(job.op)) job.total.bytes = job.size;
  }

  const size_t tags = size_t{description.context_length} + description.thread_length;
  const size_t length = tags + description.path_length + description.target_length;
  if (length == 0) return 0;
  if (description.path_length > PATH_MAX || description.target_length > PATH_MAX) return -ENAMETOOLONG;
  if (!fits(rings_.buffers, description.text, length)) return -EFAULT;
  job.text.assign(reinterpret_cast<const char*>(&rings_.buffers[description.text]), length);
  auto next = [at = job.text.data()](size_t size) mutable {
    return std::string_view{std::exchange(at, at + size), size};
  };
  job.path = next(description.path_length);
  job.target = next(description.target_length);
  if (tags == 0) return 0;
  job.tagged_caller = caller_;
  job.tagged_caller.context = next(description.context_length);
  job.tagged_caller.thread = next(description.thread_length);
  job.caller = &job.tagged_caller;
  return 0;
}

/// The order of these writes is what recover relies on.
void Queue::answer(uint16_t slot, bool is_grant, int64_t result) {
  Completion& entry = rings_.completion(++completed_);
  if (rings_.depth > 16) cpu::prefetch_to_write(&rings_.completion(completed_ + 8));
  entry.slot = slot;
  entry.is_grant = is_grant ? 1 : 0;
  entry.result = result;
  entry.number.store(completed_, std::memory_order_release);
  if (is_grant) {
    rings_.records[slot].description.message = Message::granted;
  } else {
    rings_.records[slot].number.store(0, std::memory_order_release);
  }
  header().completed.store(completed_, std::memory_order_release);
}

void Queue::end(const RequestState& job, bool is_answered) {
  slots_[job.slot] = nullptr;
  --in_flight_;
  if (is_answered) return expire(job);
  answer(job.slot, false, job.result);
}

void Queue::grant(const RequestState& job) { answer(job.slot, true, 0); }

void Queue::expire(const RequestState& job) { rings_.records[job.slot].number.store(0, std::memory_order_release); }

void Queue::compute(OffloadedWork& offload) {
  offloads_.push_back(&offload);
  if (!has_offloads_.exchange(true)) pool_.wake(*this);
}

const std::atomic<uint32_t>* Queue::flush() {
  const uint32_t sleeper = header().sleeper.exchange(doorbell::nobody);
  if (const int pipe = pipe_; sleeper == doorbell::watcher && pipe >= 0) std::ignore = ::write(pipe, "", 1);
  return sleeper == doorbell::thread ? &header().sleeper : nullptr;
}

void Queue::recover() {
  const Engine::Turn turn{*engine_};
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
    // One beyond `taken` is still in the ring.
    if (number != 0 && number <= taken() && description.message != Message::granted && description.slot == slot) {
      unfinished.emplace_back(number, description);
    } else {
      rings_.records[slot].number = 0;
    }
  }
  std::ranges::sort(unfinished, {}, [](const auto& each) { return each.first; });
  for (const auto& [number, description] : unfinished) accept(number, description, true);
  // It may also have died before it woke the client.
  header().sleeper = pipe_ >= 0 ? doorbell::watcher : doorbell::thread;
  engine_->note_answer(*this);
}

void Queue::shut(QueueState reason) {
  if (!is_open_.exchange(false)) return;
  engine_->cancel(*this);
  header().state = reason;
  engine_->note_answer(*this);
}

void Queue::close(QueueState reason) {
  {
    const Engine::Turn turn{*engine_};
    // A process that has just ended may have left a report.
    take(2 * rings_.depth);
    shut(reason);
  }
  pool_.wake(*engine_);
}

bool Queue::retire() {
  const Engine::Turn turn{*engine_};
  if (in_flight_ > 0) return false;
  engine_->forget(rings_.buffers);
  return true;
}

}  // namespace weir
