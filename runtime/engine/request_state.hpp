// A request in a queued stack, with all that the engine keeps for it.
#pragma once

#include <unistd.h>

#include <string>
#include <weir/executor.hpp>

#include "guest/shared/layout.hpp"

namespace weir {

class Engine;
struct RequestState;

/// Whether `part` begins in `whole`.
inline bool lies_within(std::span<const std::byte> part, std::span<const std::byte> whole) {
  return reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(whole.data()) < whole.size();
}

/// Whether a stack that enforces its limits lets this user's waiting request go ahead for a stop signal.
inline bool may_skip_limits(uint32_t user) { return user == 0 || user == ::geteuid(); }

/// Where a client's requests come from. The engine calls it during a turn.
class Origin {
 public:
  /// The job has ended, and is the engine's again. `is_answered` if it was granted before.
  virtual void end(const RequestState& job, bool is_answered) = 0;
  virtual void grant(const RequestState& job) = 0;
  /// The job's grant has passed its deadline.
  virtual void expire(const RequestState& job) = 0;
  /// Has its worker run the offloaded work, and then Engine::end_offload.
  virtual void compute(OffloadedWork& offload) = 0;
  /// Once a turn, after any answers. Returns a word on which the client sleeps, or null.
  virtual const std::atomic<uint32_t>* flush() = 0;

  bool has_answers = false;

 protected:
  ~Origin() = default;
};

/// What is set anew for each request.
struct Progress {
  enum class State : uint8_t { free, paused, ready, held, sleeping, working, granted, expired };

  Origin* origin = nullptr;
  Verdict verdict{};
  /// What limits charge in all, of which `paid` is done with when it goes in instalments.
  Cost total{};
  Bytes paid{};
  Bytes instalment{};
  Instant waiting_since{};
  /// Its arrival, if somebody was watching the stack then.
  Instant watched_since{};
  uint16_t slot = 0;
  State state = State::ready;
  uint8_t at = 0;
  /// The id of the module that it entered at, if that is not the first.
  const std::string* entry = nullptr;
  uint8_t visited_count = 0;
  /// Where, among those visited, the latest unbroken run of modules that classify or limit begins.
  uint8_t run_start = 0;
  bool has_verdict = false;
  bool is_root = true;
  bool is_expendable = true;
  bool is_cancelled = false;
  /// It has met nothing but classifiers, limits and schedulers, so it can go back and start again.
  bool can_restart = true;
  bool is_held_by_module = false;
  bool is_nested = false;
  bool is_expedited = false;
  bool is_in_arrears = false;
};

struct RequestState : Request, Progress {
  struct Visit {
    ChannelId channel;
    ChannelId options_channel;
    uint8_t module;
  };

  Engine* engine = nullptr;
  RequestState* next = nullptr;
  uint64_t arrival = 0;
  std::array<Visit, max_modules> visited{};
  alignas(8) std::array<std::byte, scratch_bytes> scratch{};
  Timer timer;
  OffloadedWork offload;
  Service* service = nullptr;
  std::byte* work_scratch = nullptr;
  Sending sending;
  /// For a request whose caller has a context or a thread name.
  Caller tagged_caller;
  /// A copy of what the client wrote.
  std::string text;
};

}  // namespace weir
