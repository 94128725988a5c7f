// Coroutines, for a module that issues requests of its own:
//
//   Verdict submit(Request& request, Context&) { return serve(*executor, request, mirror(request)); }
//
//   Task<int64_t> mirror(Request& request) {
//     const Next next{*executor, &request};
//     const int64_t result = co_await next.write(request.offset, request.data);
//     co_return result < 0 ? result : co_await next.write(request.offset + half, request.data);
//   }
//
// Give the result of a co_await a name before testing it. GCC 12.2 miscompiles a coroutine that has `co_await` in the
// condition of an `if`, `while` or `switch` and no local variable (its bug 106188).
#pragma once

#include <coroutine>
#include <exception>
#include <utility>
#include <vector>
#include <weir/executor.hpp>

namespace weir {
namespace detail {

/// Coroutine frames come from per-thread free lists, one for each size class.
struct PooledFrame {
  static void* operator new(size_t size);
  static void operator delete(void* frame, size_t size);
  static void unhandled_exception() { std::terminate(); }
};

template <class T>
struct Outcome {
  std::optional<T> value;
  void return_value(T returned) { value.emplace(std::move(returned)); }
  T take() { return std::move(*value); }
};

template <>
struct Outcome<void> {
  void return_void() {}
  void take() {}
};

/// Starts at once, and frees itself.
struct Detached {
  struct promise_type : PooledFrame, Outcome<void> {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
  };
};

inline void resume(void* coroutine) { std::coroutine_handle<>::from_address(coroutine).resume(); }

}  // namespace detail

/// Starts when it is awaited, or given a `then`.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::PooledFrame, detail::Outcome<T> {
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> ended) noexcept {
        return ended.promise().awaiter;
      }
    };

    Task get_return_object() { return Task{std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    Return final_suspend() noexcept { return {}; }

    std::coroutine_handle<> awaiter = std::noop_coroutine();
  };

  Task(Task&& other) noexcept : coroutine_{std::exchange(other.coroutine_, {})} {}
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  /// Starts the task detached. `ended` is called with its result.
  template <class Ended>
  void then(Ended ended) && {
    detach(std::move(*this), std::move(ended));
  }

  /// A task that finishes without suspending returns directly, so a loop over such tasks does not grow the call stack.
  bool await_ready() {
    coroutine_.resume();
    return coroutine_.done();
  }
  void await_suspend(std::coroutine_handle<> awaiter) { coroutine_.promise().awaiter = awaiter; }
  T await_resume() { return coroutine_.promise().take(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> coroutine) : coroutine_{coroutine} {}

  template <class Ended>
  static detail::Detached detach(Task task, Ended ended) {
    if constexpr (std::is_void_v<T>) {
      co_await task;
      ended();
    } else {
      ended(co_await task);
    }
  }

  std::coroutine_handle<promise_type> coroutine_;
};

/// For `submit` to return: the request ends with the task's result.
inline Verdict serve(Executor& executor, Request& request, Task<int64_t> task) {
  std::move(task).then([&executor, &request](int64_t result) { executor.release(request, done(result)); });
  return hold();
}

/// A coroutine's interface to the rest of the stack. Awaiting a request yields the bytes moved, or a negated errno.
class Next {
 public:
  struct Sent : std::suspend_always {
    Executor& executor;
    Request request;
    Sending sending;
    std::coroutine_handle<> awaiter{};

    void await_suspend(std::coroutine_handle<> coroutine) {
      awaiter = coroutine;
      sending.argument = this;
      sending.reply = [](void* self, const Request& ended) {
        static_cast<Sent*>(self)->request.result = ended.result;
        static_cast<Sent*>(self)->awaiter.resume();
      };
      executor.send(request, sending);
    }
    [[nodiscard]] int64_t await_resume() const { return request.result; }
  };

  struct Slept : std::suspend_always {
    Executor& executor;
    Instant time;
    Timer timer{};

    void await_suspend(std::coroutine_handle<> coroutine) {
      timer = {.fire = detail::resume, .argument = coroutine.address()};
      executor.set(timer, time);
    }
  };

  template <class Work>
  struct Worked : std::suspend_always {
    Executor& executor;
    const Request* cause;
    Work work;
    OffloadedWork offload{};
    std::coroutine_handle<> awaiter{};

    void await_suspend(std::coroutine_handle<> coroutine) {
      awaiter = coroutine;
      offload = {[](void* self) { static_cast<Worked*>(self)->work(); },
                 [](void* self) { static_cast<Worked*>(self)->awaiter.resume(); }, this};
      executor.compute(offload, cause);
    }
  };

  /// See Sending for `cause` and `module`.
  explicit Next(Executor& executor, const Request* cause = nullptr, ModuleIndex module = no_module)
      : executor_{executor}, cause_{cause}, module_{module} {}

  [[nodiscard]] Sent send(const Request& request) const {
    return {{}, executor_, request, {.cause = cause_, .next = module_}};
  }

  [[nodiscard]] Sent read(uint64_t offset, std::span<std::byte> data) const {
    return send({.kind = Kind::block, .op = Op::read, .size = {data.size()}, .offset = offset, .data = data});
  }
  [[nodiscard]] Sent write(uint64_t offset, std::span<std::byte> data) const {
    return send({.kind = Kind::block, .op = Op::write, .size = {data.size()}, .offset = offset, .data = data});
  }
  [[nodiscard]] Sent discard(uint64_t offset, Bytes size) const {
    return send({.kind = Kind::block, .op = Op::discard, .size = size, .offset = offset});
  }
  [[nodiscard]] Sent sync(Kind kind = Kind::block) const { return send({.kind = kind, .op = Op::sync}); }

  [[nodiscard]] Sent get(std::string_view key, std::span<std::byte> room, uint64_t offset = 0) const {
    return send({.kind = Kind::key_value, .size = {room.size()}, .path = key, .offset = offset, .data = room});
  }
  [[nodiscard]] Sent put(std::string_view key, std::span<std::byte> value) const {
    return send({.kind = Kind::key_value, .op = Op::write, .size = {value.size()}, .path = key, .data = value});
  }
  [[nodiscard]] Sent erase(std::string_view key) const {
    return send({.kind = Kind::key_value, .op = Op::unlink, .path = key});
  }

  /// The module's `stop` must not return while one of its tasks sleeps.
  [[nodiscard]] Slept sleep_until(Instant time) const { return {{}, executor_, time}; }
  /// Runs `work` while the stack serves other requests, so `work` must not touch the module's state.
  template <class Work>
  [[nodiscard]] Worked<Work> compute(Work work) const {
    return {{}, executor_, cause_, std::move(work)};
  }
  /// Like `compute`, but on a thread that may block.
  template <class Work>
  [[nodiscard]] Worked<Work> block(Work work) const {
    return {{}, executor_, nullptr, std::move(work)};
  }

 private:
  Executor& executor_;
  const Request* cause_;
  ModuleIndex module_;
};

/// A condition variable for tasks: `while (!is_committed) co_await committed.wait();`.
class Signal {
 public:
  struct Wait : std::suspend_always {
    Signal& signal;
    void await_suspend(std::coroutine_handle<> coroutine) { signal.waiting_.push_back(coroutine); }
  };

  [[nodiscard]] Wait wait() { return {{}, *this}; }
  /// Resumes the waiting tasks in order of arrival. Each task runs until it suspends again.
  void wake_all() {
    for (const std::coroutine_handle<> coroutine : std::exchange(waiting_, {})) coroutine.resume();
  }

 private:
  std::vector<std::coroutine_handle<>> waiting_;
};

}  // namespace weir
