// A mutex and a wait group for the coroutines of one stack. Neither is thread-safe.
#pragma once

#include <deque>
#include <weir/task.hpp>

namespace weir {

/// Tasks acquire the mutex in the order in which they asked for it.
class TaskMutex {
 public:
  struct Wait {
    TaskMutex& mutex;

    [[nodiscard]] bool await_ready() const { return mutex.try_lock(); }
    void await_suspend(std::coroutine_handle<> coroutine) { mutex.waiting_.push_back(coroutine); }
    void await_resume() const {}
  };

  [[nodiscard]] Wait lock() { return {*this}; }
  bool try_lock() { return waiting_.empty() && !std::exchange(is_held_, true); }

  /// Resumes the waiters in a loop, so that a long queue of waiters does not grow the call stack.
  void unlock() {
    is_held_ = false;
    if (std::exchange(is_handing_on_, true)) return;
    while (!is_held_ && !waiting_.empty()) {
      const std::coroutine_handle<> first = waiting_.front();
      waiting_.pop_front();
      is_held_ = true;
      first.resume();
    }
    is_handing_on_ = false;
  }

 private:
  std::deque<std::coroutine_handle<>> waiting_;
  bool is_held_ = false;
  bool is_handing_on_ = false;
};

/// Tasks that run concurrently. The owner must await `all_ended` before it destroys the group.
class TaskGroup {
 public:
  struct Wait {
    TaskGroup& group;

    [[nodiscard]] bool await_ready() const { return group.running_ == 0; }
    void await_suspend(std::coroutine_handle<> coroutine) { group.owner_ = coroutine; }
    /// 0, or the first negated errno that a task ended with.
    [[nodiscard]] int64_t await_resume() const { return group.error_; }
  };

  void start(Task<int64_t> task) {
    ++running_;
    std::move(task).then([this](int64_t result) {
      if (result < 0 && error_ == 0) error_ = result;
      if (--running_ == 0 && owner_) std::exchange(owner_, {}).resume();
    });
  }
  [[nodiscard]] Wait all_ended() { return {*this}; }

 private:
  size_t running_ = 0;
  int64_t error_ = 0;
  std::coroutine_handle<> owner_;
};

}  // namespace weir
