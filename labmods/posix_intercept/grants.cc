#include "grants.hpp"

#include "governed_call.hpp"
#include "guest/door/hurrying.hpp"

namespace weir::intercept {

using guest::GuestQueue;
using guest::Queues;

/// In order of id, so that two calls never each hold what the other waits for.
void Grants::add(guest::MappedStack& stack, Op op, std::string_view path) {
  size_t place = count_++;
  for (; place > 0 && entries_[place - 1].stack->shape->id > stack.shape->id; --place)
    entries_[place] = entries_[place - 1];
  entries_[place] = {&stack, nullptr, path.data(), static_cast<uint16_t>(std::min<size_t>(path.size(), 4096)), op};
}

void Grants::clear() {
  for (const Entry& entry : entries()) entry.stack->release();
  count_ = 0;
}

bool Grants::has_limits() const {
  return std::ranges::any_of(std::span{entries_.data(), count_},
                             [](const Entry& entry) { return entry.stack->shape->has_limits; });
}

bool Grants::reads_data() const {
  return std::ranges::any_of(std::span{entries_.data(), count_},
                             [](const Entry& entry) { return entry.stack->shape->reads_data; });
}

int Grants::obtain(const Caller& caller, Bytes size, Cost due, bool may_be_cancelled, StopCheck stop) {
  stop_ = stop;
  size_ = size.count;
  paid_ = due.bytes.count;
  // A signal handler must not wait for the place of the call that it interrupted, nor a copy for its other side's.
  outer_ = this_thread.asking_queue;
  const bool is_in_handler = outer_ != nullptr && outer_->is_asking();
  if (!is_in_handler) outer_ = nullptr;
  StackId last{};
  for (Entry& entry : entries()) {
    const bool is_nested = std::exchange(last, entry.stack->shape->id) == entry.stack->shape->id || is_in_handler;
    const Description description{.size = size_,
                                  .data = paid_,
                                  .message = is_nested ? Message::nested_ask : Message::ask,
                                  .is_continuation = due.calls == 0};
    if (const int64_t answer = ask(entry, caller, description, may_be_cancelled); answer < 0) {
      report_all(answer);
      return static_cast<int>(-answer);
    }
  }
  return 0;
}

int64_t Grants::ask(Entry& entry, const Caller& caller, Description description, bool may_be_cancelled) {
  GuestQueue* queue = queues.borrow(*entry.stack, caller, !is_confined());
  if (queue == nullptr) return entry.stack->refuses_calls ? -ENOTCONN : 0;
  RingClient& end = queue->end;
  description.op = entry.op;
  description.path_length = entry.path_length;
  description.context_length = static_cast<uint8_t>(std::min<size_t>(caller.context.size(), 240));
  description.thread_length = static_cast<uint8_t>(caller.thread.size());
  char* text = std::copy_n(entry.path, entry.path_length, reinterpret_cast<char*>(end.rings().buffers.data()));
  text = std::copy_n(caller.context.begin(), description.context_length, text);
  std::ranges::copy(caller.thread, text);
  const GuestQueue* earlier = this_thread.asking_queue;
  if (outer_ == nullptr && description.message != Message::arrears) this_thread.asking_queue = queue;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  end.push(description);
  end.ring();

  const auto is_expedited = [&](bool /*has_waited*/) { return stop_.is_requested(); };
  const RingClient::Wait wait =
      wait_or_hurry(end, 0, true, queues.timeout(), is_expedited, [&](auto& word, uint32_t seen, Duration time) {
        const auto sleep = [&] { return RingClient::sleep_on(word, seen, time); };
        return may_be_cancelled ? cancellably(sleep) : sleep();
      });
  const RingClient::Answer answer = wait == RingClient::Wait::ready ? end.pop() : RingClient::Answer{};
  if (answer.is_grant) {
    entry.queue = queue;
    return 0;
  }
  this_thread.asking_queue = earlier;
  if (wait == RingClient::Wait::ready) {
    Queues::give_back(*queue, *entry.stack);
  } else {
    Queues::discard(*queue);
  }
  if (wait == RingClient::Wait::runtime_gone) queues.give_up_on(*entry.stack, "it has stopped answering");
  // These say that the stack is going, or cannot grant. They are no errors of the program's call.
  return answer.result == -ESHUTDOWN || answer.result == -ECANCELED || answer.result == -EOPNOTSUPP ? 0 : answer.result;
}

void Grants::report_all(int64_t result) {
  for (Entry& entry : entries()) {
    GuestQueue* queue = std::exchange(entry.queue, nullptr);
    if (queue == nullptr || !queue->is_borrowed()) continue;
    queue->end.push({.argument = static_cast<uint64_t>(result), .message = Message::report});
    queue->end.ring();
    Queues::give_back(*queue, *entry.stack);
  }
  this_thread.asking_queue = outer_;
}

void Grants::report(const Caller& caller, int64_t result) {
  report_all(result);
  if (result <= 0 || static_cast<uint64_t>(result) <= paid_) return;
  const Description arrears{
      .size = size_, .data = static_cast<uint64_t>(result) - paid_, .message = Message::arrears, .is_continuation = 1};
  for (Entry& entry : entries()) {
    if (moves_data(entry.op) && entry.stack->shape->has_limits) ask(entry, caller, arrears, false);
  }
}

}  // namespace weir::intercept
