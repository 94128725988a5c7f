// The fixed layout of a queue's segment. Freestanding. The client can write all of it, so the runtime trusts none.
//
// An entry is ready when it has the next number. So neither side reads the other's position, and a round trip moves one
// cache line each way. A request owns a slot from its submission to its end, so no ring can overflow.
#pragma once

#include <span>

#include "guest/arch/cpu.hpp"
#include "guest/shared/layout.hpp"

namespace weir {

inline constexpr uint32_t max_queue_depth = 1024;

enum class Message : uint8_t {
  request,
  /// For permission. The client makes its own call, and then reports.
  ask,
  /// From a thread that may hold a place in a scheduler already, and so must not wait for another.
  nested_ask,
  /// For bytes that have moved already: only limits and classifiers see it, and no report follows.
  arrears,
  /// Ends a granted ask, with its result in `argument`. `size` is the nanoseconds that the call took, or 0.
  report,
  /// Only in a record: an ask that has been answered.
  granted,
  /// The program has been told to stop: the slot's request, if it still waits, is to pass limits and schedulers.
  expedite,
};

/// In the `flags` of arrears: no report has covered these bytes, so the stack counts them too.
inline constexpr uint32_t uncounted_arrears = 1;

/// In the `flags` of an ask, beside the call's own: `offset` and `argument` are those of the call.
inline constexpr uint32_t describes_call = 1U << 24U;
/// Likewise: the text is followed by `reply_room` bytes, for a new path or an answer.
inline constexpr uint32_t takes_reply = 1U << 25U;
/// Likewise: the client will not learn how the call ends.
inline constexpr uint32_t is_untimed = 1U << 26U;
/// Likewise: the client knows Completion::Kind::grant_and_write_back.
inline constexpr uint32_t can_write_back = 1U << 27U;
/// In a report: the bytes were only charged, and did not move.
inline constexpr uint32_t is_nominal = 1U << 0U;
inline constexpr size_t reply_room = 4096;

struct Description {
  /// In an ask that does not describe its call, where the call's data lies in the buffers. `argument` is then its size:
  /// 0 unless a module reads data.
  uint64_t offset = 0;
  uint64_t size = 0;
  /// Where the data lies in the buffers. In an ask, the bytes to pay for now, of the call's `size`.
  uint64_t data = 0;
  uint64_t argument = 0;
  /// Where the path or key, the target, the context and the thread's name lie in the buffers, one after another.
  uint32_t text = 0;
  uint32_t flags = 0;
  uint16_t path_length = 0;
  uint16_t target_length = 0;
  uint8_t context_length = 0;
  uint8_t thread_length = 0;
  uint16_t slot = 0;
  uint16_t device_queue = 0;
  Message message = Message::request;
  Op op = Op::read;
  /// Not 0 for the later pieces of one call.
  uint8_t is_continuation = 0;
};

struct alignas(64) Submission {
  /// Counted from 1, and written last.
  std::atomic<uint64_t> number;
  Description description;
};
static_assert(sizeof(Submission) == 64);

struct Completion {
  /// The `result` of a grant is the size of the new path, or 0. That of an answer is the answer's size.
  enum class Kind : uint16_t { result, grant, answer, grant_and_write_back };

  /// Counted from 1, and written last.
  std::atomic<uint32_t> number;
  uint16_t slot;
  Kind kind;
  int64_t result;
};

enum class QueueState : uint32_t { open, unmounted, dropped };

/// The values of QueueHeader::listener and ::sleeper. Each side changes the word by an exchange before it looks at a
/// ring or after it has written one, so one of the two always sees the other: no wake-up is lost.
namespace doorbell {
inline constexpr uint32_t nobody = 0;
/// Wake whoever sleeps on the word itself.
inline constexpr uint32_t thread = 1;
/// For the runtime: add to `watcher_doorbell` and wake that. For the client: write to its pipe.
inline constexpr uint32_t watcher = 2;
}  // namespace doorbell

struct QueueHeader {
  SegmentHeader header;
  uint32_t depth;
  std::atomic<QueueState> state;

  alignas(64) std::atomic<uint32_t> listener;
  std::atomic<uint32_t> watcher_doorbell;
  /// One more than the core from which the client last woke a worker; 0 if it has not said.
  std::atomic<uint32_t> waking_cpu;

  alignas(64) std::atomic<uint32_t> sleeper;
  /// The runtime's positions, kept here for its successor.
  std::atomic<uint32_t> completed;
  std::atomic<uint64_t> taken;
  /// Changes several times a second while a runtime serves the queue.
  std::atomic<uint32_t> heartbeat;
};

struct Rings {
  /// The alignment of the buffers, for direct I/O. It is part of the layout, whatever the size of a page.
  static constexpr size_t page = 4096;

  /// `depth` is a power of two.
  static constexpr size_t buffers_offset(uint32_t depth) {
    const size_t bytes = sizeof(QueueHeader) + depth * (3 * sizeof(Submission) + sizeof(Completion));
    return (bytes + page - 1) / page * page;
  }

  Rings() = default;
  Rings(std::span<std::byte> memory, uint32_t slots)
      : header{reinterpret_cast<QueueHeader*>(memory.data())},
        submissions{reinterpret_cast<Submission*>(header + 1)},
        records{submissions + size_t{2} * slots},
        completions{reinterpret_cast<Completion*>(records + slots)},
        buffers{memory.subspan(buffers_offset(slots))},
        depth{slots} {}

  /// A slot may have a report and its next request waiting, so this ring is twice the depth.
  [[nodiscard]] Submission& submission(uint64_t number) const { return submissions[number & (2 * depth - 1)]; }
  [[nodiscard]] Completion& completion(uint32_t number) const { return completions[number & (depth - 1)]; }

  QueueHeader* header = nullptr;
  Submission* submissions = nullptr;
  /// By slot: the requests that the runtime has taken and not finished, for its successor to recover.
  Submission* records = nullptr;
  Completion* completions = nullptr;
  std::span<std::byte> buffers;
  uint32_t depth = 0;
};

}  // namespace weir
