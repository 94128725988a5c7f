// A request in a queued stack, with all that the engine keeps for it.
#pragma once

#include <weir/executor.hpp>

#include "guest/shared/layout.hpp"

namespace weir {

class Pipeline;
struct RequestState;

/// Whether `part` begins in `whole`.
inline bool lies_within(std::span<const std::byte> part, std::span<const std::byte> whole) {
  return reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(whole.data()) < whole.size();
}

/// Where requests come from: a client's Queue, or an EnginePort. It is called under the engine's lock.
class RequestSource {
 public:
  /// The request has ended, and its state is about to be reused. If it `was_granted`, the client has had its answer.
  virtual void end(const RequestState& request, bool was_granted) = 0;
  virtual void grant(const RequestState& request) = 0;
  /// The request's grant has passed its deadline.
  virtual void expire(const RequestState& /*request*/) {}
  /// Has the source's worker run `offload`, and then call Pipeline::end_offload.
  virtual void compute(OffloadedWork& offload) = 0;
  /// Called before the lock is released, if the source has had answers. Returns a futex to wake, or null.
  virtual const std::atomic<uint32_t>* flush() { return nullptr; }

  bool has_answers = false;

 protected:
  ~RequestSource() = default;
};

/// How far a request has come through its stack. All of it is reset for each request.
struct Traversal {
  enum class State : uint8_t {
    free,
    running,   ///< On the ready list, or in a module's `work`.
    held,      ///< In a module's `submit`, or held by the module.
    sleeping,  ///< Its timer will submit it to the same module again.
    paused,    ///< It will enter the stack again when the change is over.
    granted,   ///< The client is making its own call, and will report the result.
  };

  /// A limit may have a large request pay in instalments. Both are zero otherwise.
  struct Instalments {
    Bytes size{};
    Bytes paid{};
  };

  /// For a request that `asks_permission`.
  struct Grant {
    /// A nested request skips the schedulers. One in arrears only pays the limits, for bytes that have moved already.
    enum class Ask : uint8_t { plain, nested, arrears };
    Ask ask = Ask::plain;
    /// These are arrears, and the report of their call has counted them.
    bool was_counted = false;
    /// The modules have been told that it is complete. It stays only so that the client's report is counted.
    bool has_expired = false;
    /// The client will not learn how its call ends.
    bool is_untimed = false;
    bool can_write_back = false;
  };

  /// What the client's death, or a signal to the client, does to the request.
  struct Interruption {
    /// False for a module's own request, which other clients may depend on.
    bool is_cancellable = true;
    bool is_cancelled = false;
    /// It skips limits and schedulers.
    bool is_expedited = false;
  };

  RequestSource* source = nullptr;
  /// From `release` or `work`, and not applied yet.
  std::optional<Verdict> verdict{};
  /// What limits charge for the whole request.
  Cost total{};
  Instalments instalments{};
  /// Zero unless it waits for a limit or a scheduler.
  Instant waiting_since{};
  /// When it arrived. Zero unless latencies were being gathered then.
  Instant watched_since{};
  CallState call{};
  /// When it passed the first module that needs durations, and when it was granted. Zero if it has passed none.
  Instant timed_since{};
  Instant granted_at{};
  /// A bit for each stage that is to observe it, as they were in the epoch `observed_in`.
  uint32_t observers = 0;
  uint32_t observed_in = 0;
  /// The id of the module that it entered at, if that is not the first.
  const std::string* entry = nullptr;
  uint16_t slot = 0;
  State state = State::running;
  /// The index of the stage that has it, or gets it next.
  uint8_t at = 0;
  uint8_t visited_count = 0;
  /// Where in `visited` the latest unbroken run of classifiers and limits begins.
  uint8_t run_start = 0;
  /// It came from `source`, and not from a module.
  bool is_root = true;
  /// It has met only classifiers, limits and schedulers, so it can go back and start again.
  bool can_restart = true;
  Grant grant{};
  Interruption interruption{};
};

struct RequestState : Request, Traversal {
  struct Visit {
    ChannelId channel;
    ChannelId options_channel;
    uint8_t stage;
  };

  /// A call of a module's `work`, which runs without the engine's lock and so cannot look its stage up.
  struct Work : OffloadedWork {
    Service* service = nullptr;
    std::byte* scratch = nullptr;
  };

  Pipeline* pipeline = nullptr;
  /// In the free list or the ready list.
  RequestState* next = nullptr;
  /// Its number in the order of arrival.
  uint64_t arrival = 0;
  std::array<Visit, max_modules> visited{};
  alignas(8) std::array<std::byte, scratch_bytes> scratch{};
  Timer timer;
  Work work;
  Sending sending;
  /// `caller` points here if the client gave a context or a thread name.
  Caller tagged_caller;
  /// A copy of the paths and names that the client wrote.
  std::string text;
};

/// Owns the RequestStates of one engine. They never move, and lie in a few arrays so that `owns` is cheap.
class RequestPool {
 public:
  /// Null if none is free.
  RequestState* take() { return free_ == nullptr ? nullptr : std::exchange(free_, free_->next); }
  void give_back(RequestState& request) { request.next = std::exchange(free_, &request); }
  RequestState& grow() {
    size_t index = 0;
    while (chunks_.at(index).size() == capacity_of(index)) ++index;
    chunks_[index].reserve(capacity_of(index));
    return chunks_[index].emplace_back();
  }

  /// Looks only at the address, so `request` may be any object.
  [[nodiscard]] bool owns(const Request& request) const {
    for (const auto& chunk : chunks_) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(&request) - reinterpret_cast<uintptr_t>(chunk.data());
      if (offset < chunk.size() * sizeof(RequestState)) return offset % sizeof(RequestState) == 0;
    }
    return false;
  }

  /// Visits the requests in use. `action` may make new ones.
  void for_each(const std::function<void(RequestState&)>& action) {
    for (auto& chunk : chunks_) {
      for (size_t index = 0; index < chunk.size(); ++index) {  // NOLINT(modernize-loop-convert): it may grow.
        if (chunk[index].state != RequestState::State::free) action(chunk[index]);
      }
    }
  }

 private:
  static constexpr size_t capacity_of(size_t chunk) { return size_t{64} << 2 * chunk; }

  RequestState* free_ = nullptr;
  std::array<std::vector<RequestState>, 12> chunks_;
};

}  // namespace weir
