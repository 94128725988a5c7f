#include "runtime/mount/traffic_waiter.hpp"

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>

#include "base/threads.hpp"
#include "guest/shared/futex.hpp"

namespace weir {

struct TrafficWaiter::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  bool has_woken = false;
  /// Null once nobody wants to be told.
  const Descriptor* event = nullptr;
};

TrafficWaiter::TrafficWaiter(std::atomic<uint32_t>& is_asleep, const Descriptor& event)
    : is_asleep_{is_asleep}, shared_{std::make_shared<Shared>()} {
  shared_->event = &event;
  thread_ = start_thread("weir-history", [shared = shared_, word = &is_asleep] {
    // Whatever ends the wait, the worst that follows is one needless sample.
    system_call(SYS_futex, word, FUTEX_WAIT, 1, nullptr);
    const std::lock_guard lock{shared->mutex};
    shared->has_woken = true;
    if (shared->event != nullptr) ::eventfd_write(shared->event->get(), 1);
    shared->changed.notify_all();
  });
}

TrafficWaiter::~TrafficWaiter() {
  constexpr Duration timeout = 100ms;
  std::unique_lock lock{shared_->mutex};
  shared_->event = nullptr;
  is_asleep_ = 0;
  futex_wake(is_asleep_);
  // If a client has truncated the file, the word is now in other memory, and nothing can wake the thread.
  const bool has_woken = shared_->changed.wait_for(lock, timeout, [this] { return shared_->has_woken; });
  lock.unlock();
  has_woken ? thread_.join() : thread_.detach();
}

bool TrafficWaiter::has_woken() const {
  const std::lock_guard lock{shared_->mutex};
  return shared_->has_woken || is_asleep_ == 0;
}

}  // namespace weir
