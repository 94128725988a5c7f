// Tells the runtime's loop when a quiet stack is used again. Clients share only memory with the runtime, so they wake a
// futex, and a thread turns that into the eventfd that the loop can wait for.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "base/descriptor.hpp"

namespace weir {

class TrafficWaiter {
 public:
  /// Signals `event` once `is_asleep` has been cleared; see wake_if_asleep. Throws if no thread can be started.
  TrafficWaiter(std::atomic<uint32_t>& is_asleep, const Descriptor& event);
  TrafficWaiter(const TrafficWaiter&) = delete;
  /// Clears the word.
  ~TrafficWaiter();

  [[nodiscard]] bool has_woken() const;

 private:
  struct Shared;

  std::atomic<uint32_t>& is_asleep_;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace weir
