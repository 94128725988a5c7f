// What a module of a queued stack may ask of the runtime. Only the thread that holds the stack's turn runs its modules,
// so they need no locks. Only a `work` hook and an OffloadedWork's `run` execute outside the turn.
#pragma once

#include <cerrno>
#include <functional>
#include <optional>
#include <type_traits>
#include <weir/context.hpp>
#include <weir/result.hpp>

namespace weir {

/// A driver's description of its device.
struct Geometry {
  Bytes size{};
  /// Offsets, sizes and buffer addresses must be multiples of this.
  Bytes alignment{1};
  Bytes largest_request = 1_GiB;
  uint16_t queues = 1;
  /// Unique among this machine's devices. 0 if the device does not outlast the runtime.
  uint64_t identity = 0;

  /// 0 if the device can serve the block request, or else a negated errno.
  [[nodiscard]] int check(const Request& request) const {
    if (request.asks_permission) return -EOPNOTSUPP;
    if (request.op == Op::sync) return 0;
    if (!moves_data(request.op) && request.op != Op::discard) return -EOPNOTSUPP;
    const uint64_t bits = request.offset | request.size.count | reinterpret_cast<uintptr_t>(request.data.data());
    if ((bits & (alignment.count - 1)) != 0 || (moves_data(request.op) && request.size > largest_request)) {
      return -EINVAL;
    }
    if (request.offset <= size.count && request.size.count <= size.count - request.offset) return 0;
    return request.op == Op::write ? -ENOSPC : -EINVAL;
  }
};

class Executor;
class StackEnvironment;

/// A module owns its timers. A timer must not move while it is set.
struct Timer {
  static constexpr size_t unset = SIZE_MAX;

  void (*fire)(void* argument) = nullptr;
  void* argument = nullptr;

  // Only the executor writes these.
  Instant time{};
  size_t place = unset;
  Executor* owner = nullptr;
};

/// Slow work. `run` executes concurrently with the stack's modules. `then` follows in the stack's turn, like a hook.
struct OffloadedWork {
  void (*run)(void* argument) = nullptr;
  void (*then)(void* argument) = nullptr;
  void* argument = nullptr;
};

// Released names.
using Errand = OffloadedWork;
using Surroundings = StackEnvironment;

/// How a module sends a request of its own.
struct Sending {
  /// Called once, never from within `send`, with the request and its `result`.
  void (*reply)(void* argument, const Request& request) = nullptr;
  void* argument = nullptr;
  /// The request that the new request serves, or null. The new request inherits the caller and channel of `cause`, and
  /// must finish before `cause` does.
  const Request* cause = nullptr;
  /// The new request is a piece of `cause` and useless alone, so it is cancelled if the client disconnects.
  bool is_part = false;
  ModuleIndex next = no_module;
};

/// One module's handle on its stack, from `start` until `stop`.
///
/// The request that is passed to `release`, or as a `cause`, must be the very object that `submit` was given. A copy,
/// or a request that the module has made, aborts the runtime with a message that names the module.
class Executor {
 public:
  virtual Instant now() = 0;
  /// Lets a held request go on, as if `submit` had returned `verdict`. May be called from within `submit`.
  virtual void release(Request& request, Verdict verdict) = 0;
  /// Sends a copy of `request` on to the next module. What the request points to must last until the reply.
  virtual void send(const Request& request, const Sending& sending) = 0;

  virtual void set(Timer& timer, Instant time) = 0;
  virtual void clear(Timer& timer) = 0;
  /// Runs `offload` on the worker that serves the queue of `cause`. With no cause, it is the same as `block`.
  virtual void compute(OffloadedWork& offload, const Request* cause) = 0;
  /// Runs `offload` on a thread that may block.
  virtual void block(OffloadedWork& offload) = 0;

  /// Makes the runtime call the module's `poll` after this batch of requests, and again while `poll` returns true. A
  /// worker whose polls have found nothing for a while sleeps until `descriptor` is readable.
  virtual void poll_until_idle(int descriptor) = 0;
  /// The geometry of the nearest module further down that has one.
  virtual Geometry device() = 0;
  /// Called from `start`: shows a line to the user who mounts the stack.
  virtual void say(std::string message) = 0;
  /// See <weir/stack_environment.hpp>.
  StackEnvironment& environment() { return surroundings(); }
  /// The released name of `environment`.
  virtual StackEnvironment& surroundings() = 0;

 protected:
  ~Executor() = default;
};

/// The state that a module hands to the instance that replaces it. That instance may come from another build.
struct SavedState {
  /// The version of the module's own format.
  uint32_t version = 1;
  std::string bytes{};
};

/// The hooks that only a queued stack calls. A module fills in those that it needs.
class Service {
 public:
  /// `Result<> start(Executor&)`, or a Task of that: opens what `configure` only checked. Later modules start first.
  virtual void start(Executor& executor, std::function<void(Result<>)> started) = 0;
  /// `void stop()`, or a Task: called once the stack is drained. If the stack change then fails, `start` is called.
  virtual void stop(std::function<void()> stopped) = 0;
  /// `Verdict work(Request&)`, optionally with the module's `Scratch&` as a second argument. `work` gets no Context,
  /// because other hooks run concurrently.
  virtual Verdict work(Request& request, std::byte* scratch) = 0;
  virtual bool poll() = 0;
  virtual void forget(std::span<std::byte> buffers) = 0;
  virtual std::optional<Geometry> geometry() = 0;
  /// `SavedState save() const`, after `stop`. Keep the state: this instance restarts if its successor rejects it.
  virtual std::optional<SavedState> save() = 0;
  /// `Result<> restore(const SavedState&)`, before `start`.
  virtual Result<> restore(const SavedState& state) = 0;

 protected:
  ~Service() = default;
};

namespace detail {

template <class Module>
class ServiceOf final : public Service {
 public:
  explicit ServiceOf(Module& module) : module_{module} {}

  void start(Executor& executor, std::function<void(Result<>)> started) override {
    if constexpr (!requires { &Module::start; }) {
      started({});
    } else if constexpr (std::is_same_v<decltype(module_.start(executor)), Result<>>) {
      started(module_.start(executor));
    } else {
      module_.start(executor).then(std::move(started));
    }
  }
  void stop(std::function<void()> stopped) override {
    if constexpr (!requires { &Module::stop; }) {
      stopped();
    } else if constexpr (std::is_void_v<decltype(module_.stop())>) {
      module_.stop();
      stopped();
    } else {
      module_.stop().then(std::move(stopped));
    }
  }
  Verdict work([[maybe_unused]] Request& request, [[maybe_unused]] std::byte* scratch) override {
    if constexpr (!requires { &Module::work; }) {
      return done(-ENOSYS);
    } else if constexpr (requires { module_.work(request); }) {
      return module_.work(request);
    } else {
      return module_.work(request, *reinterpret_cast<typename Module::Scratch*>(scratch));
    }
  }
  bool poll() override {
    if constexpr (requires { &Module::poll; }) return module_.poll();
    return false;
  }
  void forget([[maybe_unused]] std::span<std::byte> buffers) override {
    if constexpr (requires { &Module::forget; }) module_.forget(buffers);
  }
  std::optional<Geometry> geometry() override {
    if constexpr (requires { &Module::geometry; }) return module_.geometry();
    return std::nullopt;
  }
  std::optional<SavedState> save() override {
    if constexpr (requires { &Module::save; }) return module_.save();
    return std::nullopt;
  }
  Result<> restore([[maybe_unused]] const SavedState& state) override {
    if constexpr (requires { &Module::restore; }) return module_.restore(state);
    return fail("it has no `restore`");
  }

 private:
  Module& module_;
};

}  // namespace detail
}  // namespace weir
