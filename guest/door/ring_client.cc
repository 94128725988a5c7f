#include "guest/door/ring_client.hpp"

#include <algorithm>

namespace weir {
namespace {

/// Longer than the time between two heartbeats.
constexpr Duration longest_sleep = 500ms;
/// Most requests are answered within this time, and their waiters are not asked whether they `may_wait`.
constexpr Duration first_interval = 10ms;
constexpr Duration first_expedited_interval = 100us;
constexpr Duration longest_interval = 25ms;
/// Or thousands of waiting threads would fill a processor with their wake-ups.
constexpr Duration interval_per_waiter = 200us;

/// A fork or a cancellation may leave it too high, which only makes the interval longer.
constinit std::atomic<uint32_t> waiter_count{0};
constexpr size_t longest_thread_name = 15;

}  // namespace

void RingClient::put_text(Description& description, const Text& text) const {
  description.path_length = static_cast<uint16_t>(text.path.size());
  description.target_length = static_cast<uint16_t>(text.target.size());
  description.context_length = static_cast<uint8_t>(std::min(text.context.size(), tags_size - longest_thread_name - 1));
  description.thread_length = static_cast<uint8_t>(std::min(text.thread.size(), longest_thread_name));
  char* at = reinterpret_cast<char*>(rings_.buffers.data()) + description.text;
  at = std::copy_n(text.path.data(), description.path_length, at);
  at = std::copy_n(text.target.data(), description.target_length, at);
  at = std::copy_n(text.context.data(), description.context_length, at);
  std::copy_n(text.thread.data(), description.thread_length, at);
}

void RingClient::ring_doorbell() const {
  QueueHeader& header = *rings_.header;
  const uint32_t listener = header.listener.exchange(doorbell::nobody);
  if (listener == doorbell::thread) {
    header.waking_cpu.store(cpu::current() + 1, std::memory_order_relaxed);
    futex_wake(header.listener);
  }
  if (listener == doorbell::watcher) {
    ++header.watcher_doorbell;
    futex_wake(header.watcher_doorbell);
  }
}

void RingClient::send(const Description& description) {
  push(description);
  ring_doorbell();
}

void RingClient::report(int64_t result, Duration took, uint32_t flags) {
  send({.size = static_cast<uint64_t>(took.count()),
        .argument = static_cast<uint64_t>(result),
        .flags = flags,
        .message = Message::report});
}

RingClient::Wait RingClient::wait(Duration longest, Waiter& waiter) {
  if (has_answer() || (longest > 0s && spin_.until([this] { return has_answer(); }))) return Wait::ready;
  const QueueHeader& header = *rings_.header;
  for (;;) {
    if (!listen(doorbell::thread)) return Wait::ready;
    if (state() != QueueState::open) return has_answer() ? Wait::ready : Wait::closed;
    const uint32_t heartbeat = header.heartbeat.load(std::memory_order_relaxed);
    if (std::exchange(heartbeat_, heartbeat) != heartbeat) silence_ = 0s;
    if (silence_ >= std::max(timeout, longest_sleep)) return Wait::runtime_gone;
    if (longest <= 0s) return Wait::not_yet;
    const Duration time = std::min(longest, longest_sleep);
    const Instant start = waiter.now();
    waiter.sleep(header.sleeper, doorbell::thread, start + time);
    if (has_answer()) return Wait::ready;
    // No sleep counts for more than was asked, so a client that was stopped does not take the runtime for dead.
    const Duration slept = std::clamp(waiter.now() - start, Duration{}, time);
    silence_ += slept;
    longest -= slept;
  }
}

RingClient::Answer RingClient::call(Description description, const Text& text, Waiter& waiter) {
  put_text(description, text);
  text_end_ = description.text + description.path_length + description.target_length + description.context_length +
              description.thread_length;
  send(description);
  Wait outcome = wait(waiter.is_expedited() ? first_expedited_interval : first_interval, waiter);
  while (outcome == Wait::not_yet && !waiter.is_expedited()) {
    if (!waiter.may_wait()) return {.wait = outcome};
    outcome = wait(std::clamp<Duration>(++waiter_count * interval_per_waiter, longest_interval, longest_sleep), waiter);
    --waiter_count;
  }
  // An ask for permission can be given up. One that shows data to a module cannot, or the data would go by unseen.
  const bool may_give_up = description.message != Message::request &&
                           (description.argument == 0 || (description.flags & describes_call) != 0);
  if (outcome == Wait::not_yet) outcome = expedite(description.slot, may_give_up, waiter);
  Answer answer = outcome == Wait::ready ? pop() : Answer{.wait = outcome};
  if (answer.result == kills_caller) [[unlikely]] {
    waiter.kill_caller();
    answer.result = -EINTR;
  }
  return answer;
}

/// The message is repeated, since a runtime that takes over from a dead one has not seen it. The ring has room for only
/// two entries of a slot, so the runtime must take each before the next is sent, and before a report follows.
RingClient::Wait RingClient::expedite(uint16_t slot, bool may_give_up, Waiter& waiter) {
  Wait outcome = Wait::not_yet;
  Duration untaken_for{};
  for (Duration interval = first_expedited_interval;; interval = std::min(2 * interval, longest_interval)) {
    const bool is_taken = rings_.header->taken.load() == pushed_;
    if (outcome == Wait::ready ? is_taken || !may_give_up : outcome != Wait::not_yet) return outcome;
    untaken_for = is_taken ? 0s : untaken_for + interval;
    if (may_give_up && untaken_for > longest_sleep) return Wait::not_yet;
    if (outcome == Wait::ready) {
      sleep_for(interval);
      continue;
    }
    if (is_taken) send({.slot = slot, .message = Message::expedite});
    outcome = wait(interval, waiter);
  }
}

}  // namespace weir
