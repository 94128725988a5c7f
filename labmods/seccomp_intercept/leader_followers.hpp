// Which thread takes the next call. The kernel wakes every thread that waits on a listener, and each costs the caller a
// context switch. So one thread leads: it takes calls and serves them, and hands the lead on only before it blocks.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <functional>
#include <weir/units.hpp>

namespace weir::supervisor {

class LeaderFollowers {
 public:
  /// Each thread runs `work`, which begins with `await_lead`.
  LeaderFollowers(std::function<void()> work, size_t most_threads);

  /// Starts the first thread.
  void begin() { wake_another(); }
  void await_lead();
  /// For the leader, around each call. `end_call` says whether this thread still leads; if not, it awaits the lead
  /// again.
  void begin_call(Instant now);
  bool end_call();
  /// From another thread, every so often: passes the lead on for a leader that is stuck, as on a slow file system.
  void look_for_stall(Instant now);
  /// Whether a call came between the last two looks, so that the next is worth taking soon.
  [[nodiscard]] bool has_calls() const { return has_calls_; }

 private:
  friend void before_blocking();

  bool pass_on(uint64_t call);
  void wake_another();

  std::function<void()> work_;
  size_t most_threads_;
  sem_t lead_{};
  std::atomic<size_t> thread_count_ = 0;
  std::atomic<int64_t> spare_count_ = 0;
  std::atomic<uint64_t> call_count_ = 0;
  /// The number of the call that the leader serves; 0 if none.
  std::atomic<uint64_t> leaders_call_ = 0;
  uint64_t call_at_last_look_ = 0;
  uint64_t count_at_last_look_ = 0;
  bool has_calls_ = true;
  /// After a stall, more are likely: until then the lead is passed on with every call.
  std::atomic<Instant> hands_over_until_{};
};

/// Lets another thread take calls, if this one leads.
void before_blocking();

/// Runs `function(argument)` in a thread that nobody joins. False if none can be made.
bool start_thread(void* (*function)(void*), void* argument);

}  // namespace weir::supervisor
