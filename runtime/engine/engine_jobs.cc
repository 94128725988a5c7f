// One job's way through the modules.
#include <algorithm>
#include <weir/files.hpp>

#include "runtime/engine/local_port.hpp"

namespace weir {
namespace {

using Action = Verdict::Action;
using State = RequestState::State;

/// Long enough for a process that is running again to be heard from.
constexpr Duration stalled_deadline = 1ms;

/// Only the holder of the turn writes a queued stack's counters.
void add(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

void set_due(RequestState& job) {
  const Bytes owed = job.total.bytes - job.paid;
  job.due = job.instalment == 0_B || job.instalment >= owed ? Cost{owed, job.total.calls} : Cost{job.instalment, 0};
}

}  // namespace

void Engine::start(RequestState& job) {
  // The stack's memory is gone.
  if (is_stopped()) [[unlikely]]
    return refuse(job, -ESHUTDOWN);
  job.arrival = ++arrivals_;
  job.due = job.total;
  now_ = Instant::min();
  if (view_.header().activity.is_watched()) [[unlikely]]
    job.watched_since = now();
  advance(job);
}

void Engine::start_at(RequestState& job, const std::string& id) {
  if (!id.empty()) job.entry = &id;
  find_entry(job) ? start(job) : refuse(job, -ESHUTDOWN);
}

bool Engine::find_entry(RequestState& job) {
  if (job.entry == nullptr) return true;
  const auto found = std::ranges::find(stages_, *job.entry, &Stage::id);
  if (found != stages_.end()) job.at = static_cast<uint8_t>(found - stages_.begin());
  return found != stages_.end();
}

void Engine::refuse(RequestState& job, int error) {
  job.is_cancelled = true;
  finish(job, error);
}

void Engine::advance(RequestState& job) {
  if (job.waiting_since != Instant{}) note_wait(job);
  if (std::exchange(job.has_verdict, false) && !obey(job, job.verdict)) return;
  for (;;) {
    if (job.is_cancelled || is_paused_) [[unlikely]] {
      if (interrupt(job)) return;
    }
    const Stage& stage = stages_[job.at];
    if (job.is_expedited && stage.hooks->role == Role::limits && !job.is_resumed) [[unlikely]] {
      job.at = static_cast<uint8_t>(stage.next);
      continue;
    }
    if (!stage.is_meter) {
      if (job.instalment != 0_B && has_more_instalments(job)) continue;
      if (job.is_in_arrears) return finish(job, static_cast<int64_t>(job.total.bytes.count));
      if ((job.is_nested || job.is_expedited) && stage.hooks->role == Role::schedules) {
        job.at = static_cast<uint8_t>(stage.next);
        job.run_start = job.visited_count;
        continue;
      }
    }
    job.can_restart = job.can_restart && stage.can_undo;
    job.state = State::held;
    Context context = context_of(stage, job);
    if (!obey(job, stage.hooks->submit(stage.object, job, context))) return;
  }
}

/// True if the job goes straight on.
bool Engine::obey(RequestState& job, Verdict verdict) {
  job.is_resumed = verdict.action == Action::resume;
  const Role role = stages_[job.at].hooks->role;
  switch (verdict.action) {
    case Action::forward:
      if (verdict.next == no_module && stages_[job.at].next == no_module) break;
      pass(job, verdict.next);
      return true;
    case Action::divide: divide(job, Bytes{verdict.argument}); return true;
    case Action::done: finish(job, static_cast<int64_t>(verdict.argument)); return false;
    case Action::grant:
      if (!job.asks_permission) break;
      grant(job);
      return false;
    case Action::resume:
      job.state = State::sleeping;
      if (role == Role::limits) job.waiting_since = now();
      timers_.set(job.timer, Instant{Duration{verdict.argument}});
      if (job.is_cancelled) interrupt(job);
      return false;
    case Action::hold:
      if (role == Role::schedules) job.waiting_since = now();
      return false;
    case Action::compute:
    case Action::block:
      job.state = State::working;
      job.offload = {[](void* argument) {
                       RequestState& own = *static_cast<RequestState*>(argument);
                       own.verdict = own.service->work(own, own.work_scratch);
                     },
                     [](void* argument) {
                       RequestState& own = *static_cast<RequestState*>(argument);
                       own.has_verdict = true;
                       own.engine->make_ready(own);
                     },
                     &job};
      job.service = stages_[job.at].service;
      job.work_scratch = &job.scratch[stages_[job.at].scratch_offset];
      compute(job.offload, verdict.action == Action::compute ? job.origin : nullptr);
      return false;
  }
  finish(job, -EOPNOTSUPP);
  return false;
}

void Engine::pass(RequestState& job, ModuleIndex next) {
  const Stage& stage = stages_[job.at];
  job.visited[job.visited_count++] = {job.channel, job.options_channel, job.at};
  if (!stage.is_meter) job.run_start = job.visited_count;
  job.at = static_cast<uint8_t>(next != no_module ? next : stage.next);
}

/// Each instalment passes the whole run of limits before the next starts, so that their waits do not add up.
void Engine::divide(RequestState& job, Bytes instalment) {
  unwind(job, job.run_start, job.due, false);
  job.instalment = std::max(instalment, 1_B);
  rewind_run(job);
}

bool Engine::has_more_instalments(RequestState& job) {
  job.paid += job.due.bytes;
  if (job.paid < job.total.bytes) {
    // The rate may have been raised. If not, the limit divides it again.
    job.instalment += job.instalment;
    rewind_run(job);
    return true;
  }
  job.paid = job.instalment = 0_B;
  job.due = job.total;
  return false;
}

void Engine::rewind_run(RequestState& job) {
  if (job.visited_count > job.run_start) job.at = job.visited[job.run_start].module;
  job.visited_count = job.run_start;
  set_due(job);
}

void Engine::grant(RequestState& job) {
  job.state = State::granted;
  job.origin->grant(job);
  note_answer(*job.origin);
  timers_.set(job.timer, now() + (stalled_.contains(job.caller->pid) ? stalled_deadline : pool_.grant_deadline()));
}

/// The modules are done with the job. It stays only to be counted.
void Engine::expire(RequestState& job) {
  timers_.clear(job.timer);
  job.result = static_cast<int64_t>(job.total.bytes.count);
  unwind(job, 0, {}, true);
  job.visited_count = 0;
  job.state = State::expired;
  --active_;
  job.origin->expire(job);
}

void Engine::on_timer(void* argument) {
  RequestState& job = *static_cast<RequestState*>(argument);
  if (job.state != State::granted) return job.engine->make_ready(job);
  job.engine->stalled_.insert(job.caller->pid);
  job.engine->expire(job);
}

void Engine::report(RequestState& job, int64_t result) {
  if (!stalled_.empty()) stalled_.erase(job.caller->pid);
  timers_.clear(job.timer);
  finish(job, result);
}

void Engine::finish(RequestState& job, int64_t result) {
  job.result = result;
  const bool is_answered = job.state == State::granted || job.state == State::expired;
  const Bytes moved{moves_data(job.op) && result > 0 ? static_cast<uint64_t>(result) : 0};
  unwind(job, 0, {.bytes = job.due.bytes - std::min(job.due.bytes, moved)}, true);
  if (job.state != State::expired) --active_;
  job.state = State::free;
  if (job.is_root) {
    if (!job.is_in_arrears && !job.is_cancelled && !stages_.empty()) count(job);
    job.origin->end(job, is_answered);
    note_answer(*job.origin);
  } else {
    job.sending.reply(job.sending.argument, job);
  }
  job.next = std::exchange(free_, &job);
}

/// Tells the modules that the job has passed, last first, each with the channel that it saw.
void Engine::unwind(RequestState& job, size_t first, Cost unused, bool completes) {
  const std::pair channels{job.channel, job.options_channel};
  for (size_t index = job.visited_count; index-- > first;) {
    const RequestState::Visit& visit = job.visited[index];
    const Stage& stage = stages_[visit.module];
    job.channel = visit.channel;
    job.options_channel = visit.options_channel;
    Context context = context_of(stage, job);
    if (completes && stage.hooks->complete != nullptr) stage.hooks->complete(stage.object, job, context);
    if (unused != Cost{} && stage.hooks->refund != nullptr) stage.hooks->refund(stage.object, job, context, unused, {});
  }
  std::tie(job.channel, job.options_channel) = channels;
}

/// Takes the job out of the stack if it is cancelled, or must make way for a change. False if it has to go on.
bool Engine::interrupt(RequestState& job) {
  const bool ends = job.is_cancelled || (is_stopping_ && job.is_expendable && job.can_restart);
  if (!ends && !(is_paused_ && job.can_restart)) return false;
  if (job.is_resumed || job.is_held_by_module) {
    const Stage& stage = stages_[job.at];
    Context context = context_of(stage, job);
    if (stage.hooks->cancel != nullptr) stage.hooks->cancel(stage.object, job, context);
  }
  timers_.clear(job.timer);
  if (job.waiting_since != Instant{}) note_wait(job);
  job.is_resumed = job.is_held_by_module = false;
  if (ends) {
    job.is_cancelled = true;
    finish(job, is_stopping_ ? -ESHUTDOWN : -ECANCELED);
  } else {
    put_back(job);
  }
  return true;
}

/// It keeps the instalments that it has paid.
void Engine::put_back(RequestState& job) {
  job.result = -ECANCELED;
  unwind(job, 0, job.due, true);
  job.at = job.visited_count = job.run_start = 0;
  job.channel = job.options_channel = default_channel;
  job.state = State::paused;
  --active_;
  paused_.push_back(&job);
}

/// For a job at rest. One that is on the move meets `interrupt` by itself.
void Engine::recall(RequestState& job) {
  if (job.state == State::granted) return expire(job);
  const bool is_held = job.state == State::held && stages_[job.at].hooks->cancel != nullptr;
  if (!is_held && job.state != State::sleeping) return;
  job.is_held_by_module = is_held;
  if (!interrupt(job)) job.is_held_by_module = false;
}

void Engine::cancel(const Origin& origin) {
  const auto is_its = [&](const RequestState& job) { return job.origin == &origin && job.state != State::free; };
  for (RequestState& job : jobs_) job.is_cancelled = job.is_cancelled || (is_its(job) && job.is_expendable);
  std::erase_if(paused_, [&](const RequestState* job) { return is_its(*job); });
  // By index, since a reply may send more.
  for (size_t index = 0; index < jobs_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    RequestState& job = jobs_[index];
    if (!is_its(job) || !job.is_cancelled) continue;
    recall(job);
    if (job.state == State::held && links_) links_->follow(job, &Engine::withdraw);
    if (job.state == State::expired) report(job, 0);
    if (job.state == State::paused) {
      ++active_;
      finish(job, -ECANCELED);
    }
  }
}

void Engine::count(const RequestState& job) {
  // The call comes again, and is counted then.
  if (files::is_challenge(job.result)) return;
  if (job.watched_since != Instant{}) [[unlikely]] {
    const Instant end = clock_.now();
    const Bytes moved{moves_data(job.op) && job.result > 0 ? static_cast<uint64_t>(job.result) : 0};
    view_.header().activity.note(job, {moved, job.total.calls}, end - job.watched_since, end);
  }
  ChannelCounters& channel = view_.counters(job.channel);
  if (!moves_data(job.op))
    return add(is_metadata(job.op) ? channel.metadata_calls : channel.sync_calls, job.total.calls);
  CounterShard::Direction& moved = channel.common.moved[static_cast<size_t>(job.op)];
  add(moved.calls, job.total.calls);
  if (job.result > 0) add(moved.bytes, static_cast<uint64_t>(job.result));
}

void Engine::note_wait(RequestState& job) {
  const Duration waited = now() - std::exchange(job.waiting_since, {});
  add(view_.counters(job.channel).wait_ns, static_cast<uint64_t>(waited.count()));
}

}  // namespace weir
