// Ends the waits of requests whose client has died or has a signal, or whose stack stops. Needs the engine's lock.
#pragma once

#include "runtime/engine/pipeline.hpp"

namespace weir {

class PortGroup;

class Canceller {
 public:
  /// `links` are the ports by which the stack's modules enter other stacks.
  Canceller(Pipeline& pipeline, std::shared_ptr<PortGroup> links) : pipeline_{pipeline}, links_{std::move(links)} {}

  /// Lets the request and all that is sent for it skip limits and schedulers. It is counted, but takes no more tokens.
  void expedite(RequestState& request);
  /// Cancels the request, or what was sent for it, if that waits for a limit or a scheduler.
  void withdraw(RequestState& request);
  /// Ends the requests of `source` as soon as possible.
  void cancel(const RequestSource& source);

  // For a start or a stop that has stalled.

  /// Lets the modules' own requests skip limits. A store must be able to write its log out past a paused limit.
  void skip_limits();
  /// Cancels every request that sleeps, or that is held by a module with a `cancel` hook.
  void cancel_delayed();
  /// Cancels what the modules have sent into other stacks.
  void cancel_linked();

 private:
  using Action = void (Canceller::*)(RequestState&);

  void apply_to_parts(const RequestState& request, Action action);
  void apply_to_linked(const RequestState& outer, Action action);
  [[nodiscard]] bool is_delayed(const RequestState& request) const;

  Pipeline& pipeline_;
  std::shared_ptr<PortGroup> links_;
};

}  // namespace weir
