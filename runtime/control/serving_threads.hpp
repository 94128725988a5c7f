// The threads that run a server's event loop. One runs it at a time. When a handler has to wait for the data path, a
// new thread takes the loop over, and the old one ends with that handler.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>

#include "base/threads.hpp"
#include "runtime/engine/control_lock.hpp"

namespace weir::control {

class ServingThreads final : private ControlLock {
 public:
  /// `run_one` runs one handler, and is false once the loop has stopped.
  explicit ServingThreads(std::function<bool()> run_one) : run_one_{std::move(run_one)} {}

  /// Each handler does all its work through this.
  template <class Work>
  void locked(Work work) {
    const std::lock_guard lock{mutex_};
    const std::unique_ptr<ControlLock*, void (*)(ControlLock**)> until_done{&(held = this),
                                                                            [](ControlLock** own) { *own = nullptr; }};
    work();
  }

  /// Whether the handler that runs on this thread has let others run.
  [[nodiscard]] static bool has_waited() { return is_replaced; }

  /// Returns when the loop has stopped. False if a handler still waits after `timeout`: that handler then never
  /// resumes, and nothing that it uses may be destroyed. Throws if no thread can be started.
  bool run(Duration timeout) {
    std::unique_lock lock{mutex_};
    add_thread();
    changed_.wait(lock, [this] { return has_stopped_; });
    if (changed_.wait_for(lock, timeout, [this] { return count_ == 0; })) {
      last_ended_.join();
      return true;
    }
    lock.release();
    return false;
  }

 private:
  /// With this many threads, no new one is started, and a handler that waits stalls the loop.
  static constexpr size_t most_threads = 512;
  static inline thread_local constinit bool is_replaced = false;

  void add_thread() {
    const auto own = std::make_shared<std::thread>();
    *own = start_thread("weir-control", [this, own] {
      while (!is_replaced && run_one_()) continue;
      const std::lock_guard lock{mutex_};
      if (last_ended_.joinable()) last_ended_.join();
      last_ended_ = std::move(*own);
      has_stopped_ = has_stopped_ || !is_replaced;
      --count_;
      changed_.notify_all();
    });
    ++count_;
  }

  void release_for_wait() override {
    try {
      if (!is_replaced && count_ < most_threads) {
        add_thread();
        is_replaced = true;
      }
    } catch (const std::system_error&) {
      // The next wait tries again.
    }
    mutex_.unlock();
  }
  void reacquire() override { mutex_.lock(); }

  std::function<bool()> run_one_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t count_ = 0;
  bool has_stopped_ = false;
  std::thread last_ended_;
};

}  // namespace weir::control
