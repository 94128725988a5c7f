// The client's end of a queue: it packs a request into the ring, and waits for the answer. Every door that has a ring
// uses it, from one thread at a time. Freestanding.
#pragma once

#include "guest/inline/executor.hpp"
#include "guest/shared/rings.hpp"
#include "guest/shared/spin.hpp"

namespace weir {

/// How long a client waits for a runtime that shows no sign of life, unless WEIR_TIMEOUT says otherwise.
inline constexpr Duration default_timeout = 10s;
inline constexpr const char* timeout_variable = "WEIR_TIMEOUT";

class RingClient {
 public:
  enum class Wait : uint8_t { ready, not_yet, closed, runtime_gone };

  struct Answer {
    uint16_t slot = 0;
    bool is_grant = false;
    /// The stack wants the written data sent on to the device.
    bool writes_back = false;
    /// A module has answered the call.
    bool is_answered = false;
    /// Anything but `ready` means that no answer came, and that the queue cannot be used again.
    Wait wait = Wait::ready;
    int64_t result = 0;
  };

  struct Text {
    std::string_view path{};
    std::string_view target{};
    std::string_view context{};
    std::string_view thread{};
  };

  /// The most that a context and a thread's name take of the buffers.
  static constexpr size_t tags_size = 256;

  RingClient() = default;
  RingClient(const Rings& rings, Duration its_timeout) : timeout{its_timeout}, rings_{rings} {}

  /// Sends one request on a queue that has no other in flight, and waits for its answer. Once the waiter is expedited,
  /// the runtime is told to let the request past limits and schedulers.
  Answer call(Description description, const Text& text, Waiter& waiter);
  /// Ends the grant that `call` returned.
  void report(int64_t result, Duration took = {}, uint32_t flags = 0);
  /// The new path or the answer for the last `call` with `takes_reply`.
  [[nodiscard]] std::span<const std::byte> reply(const Answer& answer) const {
    return rings_.buffers.subspan(text_end_, std::min<uint64_t>(static_cast<uint64_t>(answer.result), reply_room));
  }

  // The steps of `call`, for a client that keeps many requests in flight.

  /// Fill it in where it lies. Copying one in would wait for all earlier stores, which here miss the cache.
  [[nodiscard]] Description& next_description() const { return rings_.submission(pushed_ + 1).description; }
  /// Copies `text` into the buffers at `description.text`, and sets the description's lengths.
  void put_text(Description& description, const Text& text) const;
  void push(const Description& description) {
    next_description() = description;
    push_next();
  }
  void push_next() {
    ++pushed_;
    rings_.submission(pushed_).number.store(pushed_, std::memory_order_release);
  }
  /// After a batch of pushes.
  void ring_doorbell() const;
  /// Spins and then sleeps, for up to `longest` in all.
  Wait wait(Duration longest, Waiter& waiter);
  [[nodiscard]] bool has_answer() const {
    return rings_.completion(popped_ + 1).number.load(std::memory_order_acquire) == popped_ + 1;
  }
  /// Only if `has_answer`.
  Answer pop() {
    const Completion& entry = rings_.completion(++popped_);
    const bool writes_back = entry.kind == Completion::Kind::grant_and_write_back;
    return {.slot = entry.slot,
            .is_grant = entry.kind == Completion::Kind::grant || writes_back,
            .writes_back = writes_back,
            .is_answered = entry.kind == Completion::Kind::answer,
            .result = entry.result};
  }
  /// Asks to be told of the next answer through the doorbell `how`. False if an answer is there already.
  [[nodiscard]] bool listen(uint32_t how) const {
    rings_.header->sleeper.exchange(how);
    return !has_answer();
  }

  [[nodiscard]] const Rings& rings() const { return rings_; }
  [[nodiscard]] uint64_t pushed() const { return pushed_; }
  [[nodiscard]] QueueState state() const { return rings_.header->state.load(std::memory_order_acquire); }

  /// A wait ends with `runtime_gone` after this long with no heartbeat.
  Duration timeout{};

 private:
  void send(const Description& description);
  Wait expedite(uint16_t slot, bool may_give_up, Waiter& waiter);

  Rings rings_;
  uint64_t pushed_ = 0;
  uint32_t popped_ = 0;
  uint32_t heartbeat_ = 0;
  uint32_t text_end_ = 0;
  Duration silence_{};
  Spin spin_;
};

}  // namespace weir
