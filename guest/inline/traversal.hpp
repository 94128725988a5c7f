// One request's way through one inline stack. Freestanding. It sleeps only within a module that blocks.
#pragma once

#include "guest/shared/stack_view.hpp"

namespace weir {

class Waiter;

class InlineTraversal {
 public:
  /// `is_repeat` marks the second path of a call that the stack has seen already, and must not charge or count again.
  /// `waiter` is for a module that blocks.
  void bind(const StackView& stack, const Request& request, CallState* call = nullptr, bool is_repeat = false,
            Waiter* waiter = nullptr) {
    stack_ = &stack;
    modules_ = stack.shape->modules.data();
    request_ = request;
    call_ = call;
    waiter_ = waiter;
    is_repeat_ = is_repeat;
    is_modules_own_ = false;
    visited_count_ = 0;
  }
  /// For a request of that module's own, which keeps its channels and starts at the next module.
  void bind_after(const StackView& stack, size_t module, const Request& request) {
    bind(stack, request);
    is_modules_own_ = true;
    own_start_ = {request.channel, static_cast<uint16_t>(request.options_channel),
                  static_cast<uint8_t>(stack.shape->modules[module].next)};
  }

  /// Goes back to the first module, to pay `due`. An instalment visits only those that classify or limit.
  void restart(Cost due, bool is_instalment);
  /// Runs modules until the request is granted, or one of them says to resume, to divide or that it is done.
  Verdict advance(Clock& clock);
  /// Instead of `restart` and `advance`: grants the request at once. It is classified, and takes nothing from a limit.
  Verdict skip_limits(Cost due, Clock& clock);
  /// Likewise, for a call that no module is to hold up: only classifiers and observers see it.
  void skip_to_observers(Clock& clock);
  /// Undoes all since the restart.
  void withdraw(Clock& clock);
  /// Tells the modules the result, gives back the bytes that were paid for and did not move, and counts.
  void finish(Clock& clock, int64_t result, Bytes unused);

  /// Calls `visit(observe, shared)` for each module that has let the request go on, and observes.
  template <class Action>
  void each_observer(Action visit) const {
    for (const Visit& each : std::span{visited_}.first(is_repeat_ ? 0 : visited_count_)) {
      if (const Observe observe = stack_->observers[each.module]) visit(observe, stack_->shared(each.module));
    }
  }

  // For a granted request only.
  void refund(Clock& clock, Cost unused, Cost lease);
  [[nodiscard]] Cost spare(Clock& clock, Cost wanted);
  void lend(Clock& clock, Cost lease);
  /// Equal for two requests that went the same way, so that one lease can serve both. 0 if no lease may.
  [[nodiscard]] uint64_t route_key() const;
  [[nodiscard]] SizeRange sizes() const { return sizes_; }

  /// False if the stack has changed since the restart, or has fallen back, or has its overlay again.
  [[nodiscard]] bool is_current() const { return stack_->is_current() && modules_ == stack_->modules_in_force(); }
  [[nodiscard]] const StackView& stack() const { return *stack_; }
  [[nodiscard]] const CallState* call() const { return call_; }
  [[nodiscard]] const Request& request() const { return request_; }
  [[nodiscard]] bool keeps_copies(size_t module) const {
    return includes(stack_->extension().modules[module].needs, Needs::copies);
  }

 private:
  /// A later classifier may change the channel, so the channel that each module saw is kept.
  struct Visit {
    ChannelId channel;
    uint16_t options_channel;
    uint8_t module;
  };

  /// Which modules see the request. Classifiers always do.
  enum class Audience : uint8_t { all, limits, all_but_limits, guards, observers };

  [[nodiscard]] bool is_in_audience(size_t module) const;
  Verdict pass(Clock& clock);
  Verdict submit(Host& host, size_t module);
  Verdict submit_now(Host& host, size_t module);
  Verdict submit_blocking(Clock& clock, size_t module);
  void announce_change(Clock& clock);
  /// Calls one hook of the modules that have let the request go on, last first.
  template <class Hook, class Call>
  void each_visited(Clock& clock, Hook Hooks::*hook, Call call);
  template <class Call>
  auto with_context(Host& host, size_t module, Call call);

  const StackView* stack_;
  /// Those in force at the restart. What the request has paid is in their state, so it stays with them.
  const ShapeModule* modules_;
  Request request_;
  CallState* call_;
  Waiter* waiter_;
  SizeRange sizes_;
  ModuleIndex at_;
  Audience audience_;
  bool is_repeat_;
  bool is_modules_own_;
  /// The modules that keep copies get the request before all others, and are then passed over.
  bool is_change_;
  Visit own_start_;
  uint8_t visited_count_;
  std::array<Visit, max_modules> visited_;
  alignas(8) std::array<std::byte, scratch_bytes> scratch_;
};

}  // namespace weir
