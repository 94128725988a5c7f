// A served runtime is called by one thread at a time: the one that holds its server's lock. Code that has to wait for
// the data path opens an Unlocked scope, and another thread serves the control API meanwhile.
#pragma once

#include <algorithm>
#include <thread>
#include <utility>
#include <weir/units.hpp>

namespace weir {

class ControlLock {
 public:
  /// The lock that this thread holds, or null.
  static inline thread_local constinit ControlLock* held = nullptr;

  /// Lets another thread serve the control API.
  virtual void release_for_wait() = 0;
  virtual void reacquire() = 0;

 protected:
  ~ControlLock() = default;
};

/// Other calls may change the runtime during this scope. It does nothing on a thread that holds no lock.
class Unlocked {
 public:
  Unlocked() : lock_{std::exchange(ControlLock::held, nullptr)} {
    if (lock_ != nullptr) lock_->release_for_wait();
  }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() {
    if (lock_ != nullptr) lock_->reacquire();
    ControlLock::held = lock_;
  }

 private:
  ControlLock* lock_;
};

/// Calls `is_met` under the control lock, and sleeps without the lock between calls. False if `timeout` ran out.
template <class Condition>
bool wait_unlocked(Condition is_met, Duration timeout = Duration::max()) {
  const Instant start = std::chrono::steady_clock::now();
  while (!is_met()) {
    const Duration waited = std::chrono::steady_clock::now() - start;
    if (waited >= timeout) return false;
    const Unlocked unlocked;
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 50us, 10ms));
  }
  return true;
}

}  // namespace weir
