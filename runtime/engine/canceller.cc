#include "runtime/engine/canceller.hpp"

#include "runtime/engine/local_port.hpp"

namespace weir {

using State = RequestState::State;

bool Canceller::is_delayed(const RequestState& request) const {
  return request.state == State::sleeping ||
         (request.state == State::held && pipeline_.stages()[request.at].hooks->cancel != nullptr);
}

void Canceller::expedite(RequestState& request) {
  request.interruption.is_expedited = true;
  if (request.state != State::sleeping && request.state != State::held) return;
  const Stage& stage = pipeline_.stages()[request.at];
  if (!stage.is_meter && stage.hooks->role != Role::schedules) return apply_to_parts(request, &Canceller::expedite);
  if (is_delayed(request)) pipeline_.skip_stage(request);
}

void Canceller::withdraw(RequestState& request) {
  if (request.waiting_since == Instant{}) {
    if (request.state == State::held) apply_to_parts(request, &Canceller::withdraw);
  } else if (request.interruption.is_cancellable) {
    request.interruption.is_cancelled = true;
    pipeline_.recall(request);
  }
}

void Canceller::apply_to_parts(const RequestState& request, Action action) {
  pipeline_.requests().for_each([&](RequestState& part) {
    // The request may also be waiting for one that has no cause, such as a write of a store's log.
    const Request* cause = part.sending.cause;
    if (!part.is_root && (cause == &request || (cause == nullptr && part.at > request.at))) (this->*action)(part);
  });
  apply_to_linked(request, action);
}

/// Applies `action` to what a module has sent into another stack for `outer`.
void Canceller::apply_to_linked(const RequestState& outer, Action action) {
  links_->for_each([&](Canceller& other, const RequestSource& port) {
    RequestState* inner = nullptr;
    other.pipeline_.requests().for_each([&](RequestState& request) {
      if (inner != nullptr || !request.is_root || request.source != &port) return;
      // The first release had no LocalPort::send_for. Its modules keep the reply's argument in the scratch of `outer`.
      const std::span argument{static_cast<const std::byte*>(request.sending.argument), 1};
      if (request.sending.cause == &outer || lies_within(argument, outer.scratch)) inner = &request;
    });
    if (inner != nullptr) (other.*action)(*inner);
  });
}

void Canceller::cancel(const RequestSource& source) {
  // All are marked first, so that ending one request cannot let another go on.
  pipeline_.requests().for_each([&](RequestState& request) {
    if (request.source == &source && request.interruption.is_cancellable) request.interruption.is_cancelled = true;
  });
  pipeline_.requests().for_each([&](RequestState& request) {
    if (request.source != &source || !request.interruption.is_cancelled) return;
    pipeline_.recall(request);
    if (request.state == State::held) apply_to_linked(request, &Canceller::withdraw);
    if (request.state == State::granted || request.state == State::paused) pipeline_.discard(request);
  });
}

void Canceller::skip_limits() {
  pipeline_.requests().for_each([&](RequestState& request) {
    if (request.state != State::sleeping || request.interruption.is_cancellable) return;
    if (const Stage& stage = pipeline_.stages()[request.at]; !stage.is_meter || stage.next == no_module) return;
    pipeline_.skip_stage(request);
    request.instalments = {};
    request.due = request.total;
  });
}

void Canceller::cancel_delayed() {
  pipeline_.requests().for_each([&](RequestState& request) {
    if (!is_delayed(request)) return;
    request.interruption.is_cancelled = true;
    pipeline_.recall(request);
  });
}

void Canceller::cancel_linked() { links_->for_each(&Canceller::cancel); }

}  // namespace weir
