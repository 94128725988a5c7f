// Ending the wait of a job whose caller has been told to stop, or is being killed.
#include "runtime/engine/local_port.hpp"

namespace weir {

using State = RequestState::State;

void Engine::expedite(RequestState& job) {
  job.is_expedited = true;
  if (job.state != State::sleeping && job.state != State::held) return;
  const Stage& stage = stages_[job.at];
  if (!stage.is_meter && stage.hooks->role != Role::schedules) return apply_to_parts(job, &Engine::expedite);
  const bool can_withdraw = stage.hooks->cancel != nullptr;
  if (job.state == State::held && !can_withdraw) return;
  Context context = context_of(stage, job);
  if (can_withdraw) stage.hooks->cancel(stage.object, job, context);
  timers_.clear(job.timer);
  job.is_resumed = false;
  job.at = static_cast<uint8_t>(stage.next);
  if (!stage.is_meter) job.run_start = job.visited_count;
  make_ready(job);
}

void Engine::withdraw(RequestState& job) {
  if (job.waiting_since == Instant{}) {
    if (job.state == State::held) apply_to_parts(job, &Engine::withdraw);
  } else if (job.is_expendable) {
    job.is_cancelled = true;
    recall(job);
  }
}

void Engine::apply_to_parts(const RequestState& job, void (Engine::*action)(RequestState&)) {
  // By index, since a reply may send more.
  for (size_t index = 0; index < jobs_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    RequestState& part = jobs_[index];
    // What a module sends for nobody in particular, as a store does its log, may be what the job waits for.
    const bool is_its = part.sending.cause == &job || (part.sending.cause == nullptr && part.at > job.at);
    if (part.state != State::free && !part.is_root && is_its) (this->*action)(part);
  }
  if (links_) links_->follow(job, action);
}

/// A module that sends a request into another stack keeps what it needs for the reply in that request's scratch.
void Engine::follow_link(const Origin& origin, const RequestState& outer, void (Engine::*action)(RequestState&)) {
  const auto inner = std::ranges::find_if(jobs_, [&](const RequestState& job) {
    return job.state != State::free && job.is_root && job.origin == &origin &&
           lies_within({static_cast<std::byte*>(job.sending.argument), 1}, outer.scratch);
  });
  if (inner != jobs_.end()) (this->*action)(*inner);
}

}  // namespace weir
