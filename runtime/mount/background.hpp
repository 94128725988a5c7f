// The start or the stop of a stack, on a thread of its own, so that whoever waits for it can leave.
#pragma once

#include <atomic>
#include <functional>
#include <system_error>

#include "runtime/queues/threads.hpp"

namespace weir {

class Background {
 public:
  /// Runs `work` and then `on_done`. With no thread to be had, or none needed, it does so before it returns.
  Background(const std::function<void()>& work, const std::function<void()>& on_done, bool needs_thread) {
    const auto run = [this, work, on_done] {
      work();
      is_done_ = true;
      on_done();
    };
    try {
      if (needs_thread) thread_ = start_thread("weir-mount", run);
    } catch (const std::system_error&) {
      // Unmounting must work on a machine that is out of threads.
    }
    if (!thread_.joinable()) run();
  }
  Background(const Background&) = delete;
  /// Waits for the work.
  ~Background() {
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  std::atomic<bool> is_done_ = false;
  std::thread thread_;
};

}  // namespace weir
