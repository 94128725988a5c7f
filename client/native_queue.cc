#include "client/native_queue.hpp"

#include <fmt/core.h>

#include <bit>
#include <climits>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "guest/door/hurrying.hpp"

namespace weir::native {
namespace {

static_assert(WEIR_FLUSH == int(Op::sync) && WEIR_OPEN == int(Op::open) && WEIR_STAT == int(Op::stat) &&
              WEIR_UNLINK == int(Op::unlink) && WEIR_RENAME == int(Op::rename) && WEIR_DISCARD == int(Op::discard));
static_assert(sizeof(weir_request) == 64);

/// For a context and a thread's name.
constexpr size_t tags_size = 192;
/// A description has 32 bits for where its text is.
constexpr size_t largest_buffer = (3_GiB).count;
constexpr size_t long_queue = 64;
/// About a microsecond.
constexpr uint64_t gathering_ticks = 2'500;

size_t text_size_of(const Source& source) {
  if (source.facts.holds_files) return tags_size + size_t{2} * PATH_MAX;
  return tags_size + (source.facts.mount.starts_with("blk::") ? 0 : PATH_MAX);
}

}  // namespace

Result<std::unique_ptr<NativeQueue>> NativeQueue::open(std::shared_ptr<Source> source, uint32_t depth,
                                                       size_t buffer_size) {
  if (buffer_size > largest_buffer)
    return bad_input({}, fmt::format("a queue's buffer has at most {}", to_text(Bytes{largest_buffer})));
  const OpenedQueue opened = WEIR_TRY(source->open_queue(depth, Bytes{buffer_size + depth * text_size_of(*source)}));
  Mapping mapping = WEIR_TRY(Mapping::of(opened.segment, PROT_READ | PROT_WRITE));
  // The mapping is what keeps the queue open, and a child must not.
  ::madvise(mapping.bytes().data(), mapping.bytes().size(), MADV_DONTFORK);
  return std::make_unique<NativeQueue>(std::move(source), opened.id, std::move(mapping), depth, buffer_size);
}

NativeQueue::NativeQueue(std::shared_ptr<Source> source, uint64_t id, Mapping mapping, uint32_t depth,
                         size_t buffer_size)
    : source_{std::move(source)},
      id_{id},
      mapping_{std::move(mapping)},
      end_{{mapping_.bytes(), std::bit_ceil(depth)}},
      buffer_size_{buffer_size},
      text_size_{text_size_of(*source_)},
      tags_(depth) {
  for (uint32_t slot = depth; slot-- > 0;) free_slots_.push_back(static_cast<uint16_t>(slot));
}

NativeQueue::~NativeQueue() {
  if (forks_ != fork_count()) mapping_.release();
}

int NativeQueue::failure(RingClient::Wait wait) const {
  if (forks_ != fork_count()) return refuse(EBADF, "a queue does not pass through fork");
  const std::string stack = in_quotes(source_->facts.mount);
  if (wait == RingClient::Wait::runtime_gone) {
    return refuse(ETIMEDOUT,
                  fmt::format("the daemon of {} has shown no sign of life for {}", stack, to_text(source_->timeout)));
  }
  if (end_.state() == QueueState::unmounted) return refuse(ESHUTDOWN, fmt::format("{} is no longer mounted", stack));
  return refuse(
      ECONNRESET,
      fmt::format("the runtime has dropped this queue: its memory was damaged, or {} no longer allows this user",
                  stack));
}

int NativeQueue::add_text(Description& description, std::string_view key, std::string_view context,
                          std::string_view thread, std::string_view target) {
  if (key.size() + target.size() > text_size_ - tags_size) {
    return refuse(ENAMETOOLONG,
                  fmt::format("a key or path on this stack has at most {} bytes", text_size_ - tags_size));
  }
  description.text = static_cast<uint32_t>(buffer_size_ + description.slot * text_size_);
  description.path_length = static_cast<uint16_t>(key.size());
  description.target_length = static_cast<uint16_t>(target.size());
  description.context_length = static_cast<uint8_t>(context.size());
  description.thread_length = static_cast<uint8_t>(thread.size());
  char* at = reinterpret_cast<char*>(&end_.rings().buffers[description.text]);
  for (const std::string_view text : {key, target, context, thread}) at = std::copy(text.begin(), text.end(), at);
  return 0;
}

int NativeQueue::submit(std::span<const weir_request> requests) {
  if (!is_usable()) return failure(RingClient::Wait::closed);
  ThreadName room;
  const std::string_view context = thread_context();
  const std::string_view thread = source_->facts.reads_thread ? thread_name(room) : "";
  int taken = 0;
  int error = 0;
  for (const weir_request& request : requests.first(std::min(requests.size(), free_slots_.size()))) {
    if (requests.size() > 1) prefetch_to_write(&end_.rings().submission(end_.pushed() + 4));
    Description& description = end_.next_description();
    description = {};
    description.offset = request.offset;
    description.size = request.size;
    description.slot = free_slots_.back();
    description.device_queue = static_cast<uint16_t>(request.device_queue);
    description.op = static_cast<Op>(request.op);
    if (request.op != WEIR_DISCARD && request.size > 0) {
      description.data = reinterpret_cast<uintptr_t>(request.data) - reinterpret_cast<uintptr_t>(buffer().data());
      if (description.data > buffer_size_ || request.size > buffer_size_ - description.data) {
        error = refuse(EFAULT, "a request's data must lie within its queue's buffer");
      }
    }
    if (request.op >= op_names.size() || (request.reserved[0] | request.reserved[1] | request.reserved[2]) != 0) {
      error = refuse(EINVAL, "a request has an unknown op, or a reserved member that is not zero");
    }
    if (error == 0 && request.key_size + context.size() + thread.size() > 0) {
      error = add_text(description, {request.key, request.key_size}, context, thread);
    }
    if (error != 0) break;
    tags_[free_slots_.back()] = request.tag;
    free_slots_.pop_back();
    end_.push_next();
    ++taken;
  }
  if (taken == 0) return error;
  end_.ring();
  return taken;
}

int NativeQueue::reap(std::span<weir_completion> room, uint32_t least, Duration timeout) {
  if (forks_ != fork_count()) return failure(RingClient::Wait::closed);
  const bool is_timed = timeout != Duration::max() && least > 0;
  const Instant start = is_timed ? std::chrono::steady_clock::now() : Instant{};
  // A look at the ring takes its cache line from the worker that is filling it, which stalls. So a caller that has
  // caught up with a long queue lets answers gather first.
  if (has_caught_up_ && least > 0 && tags_.size() - free_slots_.size() >= long_queue) Spin::idle_for(gathering_ticks);
  size_t count = 0;
  for (RingClient::Wait wait = RingClient::Wait::ready; count < room.size() && !is_idle();) {
    if (end_.has_answer()) {
      const RingClient::Answer answer = end_.pop();
      if (answer.slot >= tags_.size()) return refuse(EIO, "the queue's memory was damaged");
      room[count++] = {tags_[answer.slot], answer.result};
      free_slots_.push_back(answer.slot);
    } else if (count >= least || wait == RingClient::Wait::not_yet) {
      if (count == 0 && end_.state() != QueueState::open && !end_.has_answer())
        return failure(RingClient::Wait::closed);
      break;
    } else if (wait != RingClient::Wait::ready) {
      if (count == 0) return failure(wait);
      break;
    } else {
      wait = end_.wait(is_timed ? timeout - (std::chrono::steady_clock::now() - start) : timeout, source_->timeout);
    }
  }
  has_caught_up_ = count < room.size();
  if (pipe_) rearm_pipe();
  return static_cast<int>(count);
}

/// The pipe is left readable exactly when the caller should reap again.
void NativeQueue::rearm_pipe() {
  std::array<char, 64> bytes;
  std::ignore = ::read(pipe_.get(), bytes.data(), bytes.size());
  if (!end_.listen(doorbell::watcher) || (end_.state() != QueueState::open && !is_idle())) {
    std::ignore = ::write(pipe_.get(), "", 1);
  }
}

int NativeQueue::descriptor() {
  if (!is_usable()) return failure(RingClient::Wait::closed);
  if (!pipe_) {
    Result<Descriptor> pipe = source_->open_pipe(id_);
    if (!pipe) return refuse(pipe.error());
    pipe_ = std::move(*pipe);
    rearm_pipe();
  }
  return pipe_.get();
}

RingClient::Wait NativeQueue::await_answer(bool is_ask, StopSignalWatcher& stop) {
  const auto is_expedited = [&](bool has_waited) { return stop.is_requested(has_waited); };
  return wait_or_hurry(end_, 0, is_ask, source_->timeout, is_expedited, RingClient::sleep_on);
}

int64_t NativeQueue::exchange(Description description, std::string_view path, std::string_view target,
                              bool& is_answered, StopSignalWatcher& stop) {
  ThreadName room;
  const std::string_view thread = source_->facts.reads_thread ? thread_name(room) : "";
  description.slot = free_slots_.back();
  if (const int error = add_text(description, path, thread_context(), thread, target); error != 0) return error;
  free_slots_.pop_back();
  end_.push(description);
  end_.ring();
  const RingClient::Wait wait = await_answer(false, stop);
  if (wait != RingClient::Wait::ready) return failure(wait);
  free_slots_.push_back(description.slot);
  is_answered = true;
  return end_.pop().result;
}

int NativeQueue::ask(Message message, Op op, std::string_view path, uint64_t size) {
  Description description{.size = size, .data = size, .slot = free_slots_.back(), .message = message, .op = op};
  ThreadName room;
  const std::string_view thread = source_->facts.reads_thread ? thread_name(room) : "";
  if (const int error = add_text(description, path, thread_context(), thread); error != 0) return error;
  free_slots_.pop_back();
  end_.push(description);
  end_.ring();
  StopSignalWatcher stop;
  const RingClient::Wait wait = await_answer(true, stop);
  // The runtime does not listen, and the program is stopping: it goes ahead with no grant to report on.
  if (wait == RingClient::Wait::not_yet) return 0;
  if (wait != RingClient::Wait::ready) return failure(wait);
  const RingClient::Answer answer = end_.pop();
  free_slots_.push_back(description.slot);
  if (answer.is_grant || answer.result >= 0) return answer.is_grant ? 1 : 0;
  const auto error = static_cast<int>(-answer.result);
  return refuse(error,
                fmt::format("{} refused: {}", in_quotes(source_->facts.mount), std::generic_category().message(error)));
}

void NativeQueue::report(int64_t result) {
  if (!is_usable()) return;
  end_.push({.argument = static_cast<uint64_t>(result), .slot = free_slots_.back(), .message = Message::report});
  end_.ring();
}

}  // namespace weir::native
