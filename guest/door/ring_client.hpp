// The client's end of a queue, for one thread at a time. Freestanding.
#pragma once

#include <algorithm>
#include <cerrno>

#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"
#include "guest/shared/rings.hpp"
#include "guest/shared/spin.hpp"

namespace weir {

/// How long a client waits for a runtime that shows no sign of life, unless WEIR_TIMEOUT says otherwise.
inline constexpr Duration default_timeout = 10s;
inline constexpr const char* timeout_variable = "WEIR_TIMEOUT";

class RingClient {
 public:
  struct Answer {
    uint16_t slot;
    bool is_grant;
    int64_t result;
  };

  enum class Wait : uint8_t { ready, not_yet, closed, runtime_gone };

  RingClient() = default;
  explicit RingClient(const Rings& rings) : rings_{rings} {}

  [[nodiscard]] const Rings& rings() const { return rings_; }
  [[nodiscard]] uint64_t pushed() const { return pushed_; }
  [[nodiscard]] QueueState state() const { return rings_.header->state.load(std::memory_order_acquire); }

  /// The caller owns the description's slot. `ring` follows a batch.
  void push(const Description& description) {
    next_description() = description;
    push_next();
  }

  /// For filling in where it lies: a copy of what was just written waits for all earlier stores, which here miss.
  [[nodiscard]] Description& next_description() const { return rings_.submission(pushed_ + 1).description; }
  void push_next() {
    ++pushed_;
    rings_.submission(pushed_).number.store(pushed_, std::memory_order_release);
  }

  void ring() const {
    QueueHeader& header = *rings_.header;
    const uint32_t listener = header.listener.exchange(doorbell::nobody);
    if (listener == doorbell::thread) {
      header.waking_cpu.store(Spin::cpu() + 1, std::memory_order_relaxed);
      futex_wake(header.listener);
    }
    if (listener == doorbell::watcher) {
      ++header.watcher_doorbell;
      futex_wake(header.watcher_doorbell);
    }
  }

  [[nodiscard]] bool has_answer() const {
    return rings_.completion(popped_ + 1).number.load(std::memory_order_acquire) == popped_ + 1;
  }

  /// Only if there is one.
  Answer pop() {
    const Completion& entry = rings_.completion(++popped_);
    return {entry.slot, entry.is_grant != 0, entry.result};
  }

  /// Asks to be told of the next answer in the way `how`. False if one is there already.
  [[nodiscard]] bool listen(uint32_t how) const {
    rings_.header->sleeper.exchange(how);
    return !has_answer();
  }

  /// Spins, and then has `sleep(word, seen, time)` sleep, for up to `timeout` in all. It says whether `time` ran out.
  /// No sleep counts for more than was asked, so a client that was stopped does not take the runtime for dead.
  template <class Sleep>
  Wait wait(Duration longest_wait, Duration timeout, Sleep sleep) {
    if (has_answer() || (longest_wait > 0s && spin_.until([this] { return has_answer(); }))) return Wait::ready;
    const QueueHeader& header = *rings_.header;
    for (;;) {
      if (!listen(doorbell::thread)) return Wait::ready;
      if (state() != QueueState::open) return has_answer() ? Wait::ready : Wait::closed;
      if (const uint32_t heartbeat = header.heartbeat.load(std::memory_order_relaxed); heartbeat != heartbeat_) {
        heartbeat_ = heartbeat;
        silence_ = 0s;
      }
      if (silence_ >= std::max(timeout, longest_sleep)) return Wait::runtime_gone;
      if (longest_wait <= 0s) return Wait::not_yet;
      const Duration time = std::min(longest_wait, longest_sleep);
      const Duration start = monotonic_time();
      const bool has_run_out = sleep(header.sleeper, doorbell::thread, time);
      if (has_answer()) return Wait::ready;
      // A signal cuts a sleep short, and must not start the wait again.
      const Duration slept = has_run_out ? time : std::clamp(monotonic_time() - start, Duration{}, time);
      silence_ += slept;
      longest_wait -= slept;
    }
  }

  Wait wait(Duration longest_wait, Duration timeout) { return wait(longest_wait, timeout, sleep_on); }

  static bool sleep_on(const std::atomic<uint32_t>& word, uint32_t seen, Duration time) {
    const timespec longest_wait{time / 1s, (time % 1s).count()};
    return system_call(SYS_futex, &word, FUTEX_WAIT, seen, &longest_wait) == -ETIMEDOUT;
  }

 private:
  /// Longer than the time between two heartbeats.
  static constexpr Duration longest_sleep = 500ms;

  /// Past whatever a preloaded library makes of the time.
  static Duration monotonic_time() { return machine_clock().now().time_since_epoch(); }

  Rings rings_;
  uint64_t pushed_ = 0;
  uint32_t popped_ = 0;
  uint32_t heartbeat_ = 0;
  Duration silence_{};
  Spin spin_;
};

}  // namespace weir
