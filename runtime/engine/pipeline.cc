#include "runtime/engine/pipeline.hpp"

#include <weir/files.hpp>
#include <weir/hash.hpp>

#include "runtime/engine/stage_executor.hpp"

namespace weir {
namespace {

using Action = Verdict::Action;
using Ask = RequestState::Grant::Ask;
using State = RequestState::State;

/// The deadline of a stalled process's grants. It is long enough for a process that runs again to report.
constexpr Duration stalled_deadline = 1ms;

constinit const Caller the_runtime{};

Bytes moved_by(const Request& request) {
  return {moves_data(request.op) && request.result > 0 ? static_cast<uint64_t>(request.result) : 0};
}

/// Only the holder of the engine's lock writes a queued stack's counters, so that needs no atomic addition.
void add(const StackView& view, std::atomic<uint64_t>& counter, uint64_t amount) {
  if (!view.shape->is_queued) [[unlikely]] {
    counter.fetch_add(amount, std::memory_order_relaxed);
  } else {
    counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
}

bool is_implied(const Request& request) {
  return request.asks_permission && (request.flags & call_flag::is_implied) != 0;
}

bool takes_implied(const Stage& stage, Op op) {
  return stage.hooks->role == Role::classifies || stage.hooks->role == Role::driver ||
         includes(stage.needs, op == Op::close ? Needs::observations : Needs::exact_paths);
}

void count(const RequestState& request, const StackView& view, Clock& clock) {
  // The client repeats a call that was challenged, and it is counted then.
  if (files::is_challenge(request.result) || is_implied(request)) return;
  const uint64_t calls = request.total.calls;
  if (request.watched_since != Instant{}) [[unlikely]] {
    const Instant end = clock.now();
    // Its wait alone would pass for a good latency.
    const bool misleads = request.grant.is_untimed && view.is_timed(request);
    view.header().activity.note(request, {moved_by(request), misleads ? 0 : calls}, end - request.watched_since, end);
  }
  if (CallerUsage* usage = view.usage_of(request)) {
    add(view, usage->counts[counter::of_calls(request.op)], calls);
    if (moves_data(request.op)) add(view, usage->counts[counter::of_bytes(request.op)], moved_by(request).count);
    wake_if_asleep(view.header().is_runtime_asleep);
  }
  view.note_process(request);
  ChannelCounters& channel = view.counters(request.channel);
  if (!moves_data(request.op))
    return add(view, is_metadata(request.op) ? channel.metadata_calls : channel.sync_calls, calls);
  CounterShard::Direction& moved = channel.common.moved[static_cast<size_t>(request.op)];
  add(view, moved.calls, calls);
  if (request.result > 0) add(view, moved.bytes, static_cast<uint64_t>(request.result));
}

/// Each instalment passes the whole run of limits before the next starts, so that the limits' waits do not add up.
void begin_instalment(RequestState& request, Bytes size) {
  if (request.visited_count > request.run_start) request.at = request.visited[request.run_start].stage;
  request.visited_count = request.run_start;
  request.instalments.size = size;
  const Bytes owed = request.total.bytes - request.instalments.paid;
  request.due = size >= owed ? Cost{owed, request.total.calls} : Cost{size, 0};
}

/// Returns true if another instalment has begun.
bool end_instalment(RequestState& request) {
  request.instalments.paid += request.due.bytes;
  if (request.instalments.paid < request.total.bytes) {
    // Twice the size, since the rate may have been raised. If it has not, the limit divides the request again.
    begin_instalment(request, request.instalments.size + request.instalments.size);
    return true;
  }
  request.instalments = {};
  request.due = request.total;
  return false;
}

void move_on(RequestState& request, const Stage& stage, ModuleIndex next) {
  if (!stage.is_meter) request.run_start = request.visited_count;
  request.at = static_cast<uint8_t>(next);
}

}  // namespace

RequestState& Pipeline::new_request() {
  RequestState* request = requests_.take();
  if (request == nullptr) [[unlikely]] {
    request = &requests_.grow();
    request->pipeline = this;
    request->timer = {.fire = on_timer, .argument = request};
  }
  static_cast<Traversal&>(*request) = {};
  ++active_;
  return *request;
}

void Pipeline::start(RequestState& request) {
  // The stack's memory is gone.
  if (is_stopped.load(std::memory_order_relaxed)) [[unlikely]]
    return refuse(request, -ESHUTDOWN);
  request.arrival = ++arrivals_;
  request.due = request.total;
  refresh_time();
  if (view_.header().activity.is_watched()) [[unlikely]]
    request.watched_since = now();
  advance(request);
}

void Pipeline::start_at(RequestState& request, const std::string& id) {
  if (!id.empty()) request.entry = &id;
  find_entry(request) ? start(request) : refuse(request, -ESHUTDOWN);
}

bool Pipeline::find_entry(RequestState& request) {
  if (request.entry == nullptr) return true;
  const auto found = std::ranges::find(stages_, *request.entry, &Stage::id);
  if (found != stages_.end()) request.at = static_cast<uint8_t>(found - stages_.begin());
  return found != stages_.end();
}

void Pipeline::refuse(RequestState& request, int error) {
  request.interruption.is_cancelled = true;
  finish(request, error);
}

RequestState& Pipeline::send(const Request& request, const Sending& sending, size_t from) {
  RequestState& sent = new_request();
  static_cast<Request&>(sent) = request;
  sent.sending = sending;
  sent.is_resumed = sent.is_root = sent.can_restart = false;
  sent.caller = &the_runtime;
  sent.due = sent.total = {moves_data(sent.op) ? sent.size : 0_B, 1};
  auto& [is_cancellable, is_cancelled, is_expedited] = sent.interruption;
  is_cancellable = sending.is_part;
  if (const auto* cause = static_cast<const RequestState*>(sending.cause)) {
    sent.caller = cause->caller;
    sent.channel = cause->channel;
    sent.options_channel = cause->options_channel;
    sent.source = cause->source;
    // So that a driver can use the pages that it has pinned.
    if (lies_within(sent.data, cause->buffers)) sent.buffers = cause->buffers;
    is_cancellable = sending.is_part && cause->interruption.is_cancellable;
    is_cancelled = is_cancellable && cause->interruption.is_cancelled;
    is_expedited = cause->interruption.is_expedited;
  }
  ++sent_count_;
  const ModuleIndex next = sending.next != no_module ? sending.next : stages_[from].next;
  sent.at = next != no_module ? static_cast<uint8_t>(next) : static_cast<uint8_t>(from);
  if (next == no_module) sent.verdict = done(-ENODEV);
  make_ready(sent);
  return sent;
}

/// Takes the request from module to module, until it has to wait or has finished.
void Pipeline::advance(RequestState& request) {
  if (request.waiting_since != Instant{}) count_wait(request);
  if (request.verdict) {
    const Verdict verdict = *request.verdict;
    request.verdict.reset();
    if (!apply(request, verdict)) return;
  }
  for (;;) {
    if (request.interruption.is_cancelled || is_paused_) [[unlikely]] {
      if (interrupt(request)) return;
    }
    const Stage& stage = stages_[request.at];
    const bool is_expedited = request.interruption.is_expedited;
    if (is_expedited && stage.hooks->role == Role::limits && !request.is_resumed) [[unlikely]] {
      move_on(request, stage, stage.next);
      continue;
    }
    if (is_implied(request) && !takes_implied(stage, request.op)) [[unlikely]] {
      move_on(request, stage, stage.next);
      continue;
    }
    if (!stage.is_meter) {
      if (request.instalments.size != 0_B && end_instalment(request)) continue;
      if (request.grant.ask == Ask::arrears) return finish(request, static_cast<int64_t>(request.total.bytes.count));
      if ((request.grant.ask == Ask::nested || is_expedited) && stage.hooks->role == Role::schedules) {
        move_on(request, stage, stage.next);
        continue;
      }
    }
    request.can_restart = request.can_restart && stage.can_undo;
    request.state = State::held;
    Context context = context_of(stage, request);
    if (!apply(request, stage.hooks->submit(stage.object, request, context))) return;
  }
}

/// Returns true if the request goes straight on.
bool Pipeline::apply(RequestState& request, Verdict verdict) {
  request.is_resumed = verdict.action == Action::resume;
  const Stage& stage = stages_[request.at];
  switch (verdict.action) {
    case Action::forward:
      if (verdict.next == no_module && stage.next == no_module) break;
      request.visited[request.visited_count++] = {request.channel, request.options_channel, request.at};
      if (includes(stage.needs, Needs::durations)) [[unlikely]] {
        if (request.timed_since == Instant{}) request.timed_since = clock_.now();
        if (std::exchange(request.observed_in, view_.shape->epoch) != view_.shape->epoch) request.observers = 0;
        if (stage.observe != nullptr) request.observers |= 1U << request.at;
      }
      move_on(request, stage, verdict.next != no_module ? verdict.next : stage.next);
      return true;
    case Action::divide:
      unwind(request, request.run_start, request.due, false);
      begin_instalment(request, std::max(Bytes{verdict.argument}, 1_B));
      return true;
    case Action::done:
      // The client makes its call all the same, so it must learn of a new path.
      if (request.call.outcome == CallState::Outcome::redirected && static_cast<int64_t>(verdict.argument) >= 0) {
        grant(request);
        return false;
      }
      finish(request, static_cast<int64_t>(verdict.argument));
      return false;
    case Action::grant:
      if (!request.asks_permission) break;
      grant(request);
      return false;
    case Action::resume:
      request.state = State::sleeping;
      if (stage.hooks->role == Role::limits) request.waiting_since = now();
      timers_.set(request.timer, Instant{Duration{verdict.argument}});
      if (request.interruption.is_cancelled) interrupt(request);
      return false;
    case Action::hold:
      if (stage.hooks->role == Role::schedules) request.waiting_since = now();
      return false;
    case Action::compute: call_work(request, request.source); return false;
    case Action::block: call_work(request, nullptr); return false;
  }
  finish(request, -EOPNOTSUPP);
  return false;
}

void Pipeline::call_work(RequestState& request, RequestSource* source) {
  const auto run = [](void* argument) {
    RequestState& own = *static_cast<RequestState*>(argument);
    own.verdict = own.work.service->work(own, own.work.scratch);
  };
  const auto then = [](void* argument) {
    RequestState& own = *static_cast<RequestState*>(argument);
    own.pipeline->make_ready(own);
  };
  const Stage& stage = stages_[request.at];
  request.state = State::running;
  request.work = {{run, then, &request}, stage.service, &request.scratch[stage.scratch_offset]};
  offload(request.work, source);
}

void Pipeline::offload(OffloadedWork& work, RequestSource* source) {
  ++active_;
  source != nullptr ? source->compute(work) : engine_.pool().run_blocking(engine_, work);
}

void Pipeline::grant(RequestState& request) {
  request.state = State::granted;
  if (request.timed_since != Instant{}) request.granted_at = clock_.now();
  request.source->grant(request);
  note_answer(*request.source);
  const bool is_stalled = stalled_.contains(request.caller->pid);
  timers_.set(request.timer, now() + (is_stalled ? stalled_deadline : engine_.pool().grant_deadline()));
}

void Pipeline::expire(RequestState& request) {
  timers_.clear(request.timer);
  request.result = static_cast<int64_t>(request.total.bytes.count);
  unwind(request, 0, {}, true);
  request.visited_count = 0;
  request.grant.has_expired = true;
  --active_;
  request.source->expire(request);
}

void Pipeline::on_timer(void* argument) {
  RequestState& request = *static_cast<RequestState*>(argument);
  if (request.state != State::granted) return request.pipeline->make_ready(request);
  request.pipeline->stalled_.insert(request.caller->pid);
  request.pipeline->expire(request);
}

void Pipeline::report(RequestState& request, int64_t result, Duration took) {
  request.call.duration = took;
  if (!stalled_.empty()) stalled_.erase(request.caller->pid);
  timers_.clear(request.timer);
  finish(request, result);
}

void Pipeline::finish(RequestState& request, int64_t result) {
  request.result = result;
  if (request.timed_since != Instant{}) [[unlikely]] {
    if (request.granted_at == Instant{}) request.granted_at = request.timed_since;
    if (request.call.duration <= 0s && !request.grant.is_untimed)
      request.call.duration = clock_.now() - request.granted_at;
    observe(request);
  }
  unwind(request, 0, {.bytes = request.due.bytes - std::min(request.due.bytes, moved_by(request))}, true);
  if (!request.grant.has_expired) --active_;
  const bool was_granted = std::exchange(request.state, State::free) == State::granted;
  if (request.is_root) {
    if (!request.grant.was_counted && !request.interruption.is_cancelled && !stages_.empty())
      count(request, view_, clock_);
    request.source->end(request, was_granted);
    note_answer(*request.source);
  } else {
    request.sending.reply(request.sending.argument, request);
  }
  requests_.give_back(request);
}

/// Apart from `complete`, which a slow call's expired grant has had already.
void Pipeline::observe(const RequestState& request) {
  const bool is_continuation = request.total.calls == 0 && !is_implied(request);
  // Those are the second path of a call, and the data of one for a module to read.
  const bool is_no_call =
      is_continuation && (!moves_data(request.op) || (request.asks_permission && !request.data.empty()));
  if (is_no_call || request.interruption.is_cancelled || files::is_challenge(request.result) || stages_.empty() ||
      request.observed_in != view_.shape->epoch) {
    return;
  }
  const Duration waited = request.granted_at - request.timed_since;
  const Observation ended{.op = request.op,
                          .is_timed = !request.grant.is_untimed,
                          .is_continuation = is_continuation,
                          .result = moves_data(request.op) ? request.result : std::min<int64_t>(request.result, 0),
                          .offset = request.offset,
                          .began = request.timed_since,
                          .duration = request.call.duration + waited,
                          .waited = waited,
                          .path = request.path,
                          .path_hash = mix(0, request.path),
                          .caller = request.caller};
  for (size_t index = 0; index < stages_.size(); ++index) {
    if ((request.observers >> index & 1U) != 0 && stages_[index].observe != nullptr) {
      stages_[index].observe(ended, view_.shared(index));
    }
  }
}

/// Calls `complete` and `refund` of the modules that the request has passed, last first. Each module is shown the
/// channel that the request had when it passed.
void Pipeline::unwind(RequestState& request, size_t first, Cost unused, bool completes) {
  const std::pair channels{request.channel, request.options_channel};
  for (size_t index = request.visited_count; index-- > first;) {
    const RequestState::Visit& visit = request.visited[index];
    const Stage& stage = stages_[visit.stage];
    request.channel = visit.channel;
    request.options_channel = visit.options_channel;
    Context context = context_of(stage, request);
    const Hooks& hooks = *stage.hooks;
    if (completes && hooks.complete != nullptr) hooks.complete(stage.object, request, context);
    if (unused != Cost{} && hooks.refund != nullptr) hooks.refund(stage.object, request, context, unused, {});
  }
  std::tie(request.channel, request.options_channel) = channels;
}

void Pipeline::count_wait(RequestState& request) {
  const Duration waited = now() - std::exchange(request.waiting_since, {});
  if (CallerUsage* usage = view_.usage_of(request)) {
    add(view_, usage->counts[counter::wait_ns], static_cast<uint64_t>(waited.count()));
    wake_if_asleep(view_.header().is_runtime_asleep);
  }
  add(view_, view_.counters(request.channel).wait_ns, static_cast<uint64_t>(waited.count()));
}

void Pipeline::end_wait(RequestState& request, bool tells_module) {
  if (tells_module && stages_[request.at].hooks->cancel != nullptr) {
    const Stage& stage = stages_[request.at];
    Context context = context_of(stage, request);
    stage.hooks->cancel(stage.object, request, context);
  }
  timers_.clear(request.timer);
  request.is_resumed = false;
}

void Pipeline::skip_stage(RequestState& request) {
  end_wait(request, true);
  move_on(request, stages_[request.at], stages_[request.at].next);
  make_ready(request);
}

/// Ends the request if it is cancelled, or pauses it for a change. Returns false if it has to go on.
bool Pipeline::interrupt(RequestState& request, bool is_held) {
  const bool ends =
      request.interruption.is_cancelled || (is_stopping && request.interruption.is_cancellable && request.can_restart);
  if (!ends && !(is_paused_ && request.can_restart)) return false;
  end_wait(request, request.is_resumed || is_held);
  if (request.waiting_since != Instant{}) count_wait(request);
  if (ends) {
    refuse(request, is_stopping ? -ESHUTDOWN : -ECANCELED);
    return true;
  }
  // The request keeps the instalments that it has paid.
  request.result = -ECANCELED;
  unwind(request, 0, request.due, true);
  request.at = request.visited_count = request.run_start = 0;
  request.call = {.room = request.call.room};
  request.channel = request.options_channel = default_channel;
  request.state = State::paused;
  --active_;
  return true;
}

void Pipeline::recall(RequestState& request) {
  if (request.state == State::granted && !request.grant.has_expired) return expire(request);
  const bool is_held = request.state == State::held && stages_[request.at].hooks->cancel != nullptr;
  if (is_held || request.state == State::sleeping) interrupt(request, is_held);
}

void Pipeline::discard(RequestState& request) {
  if (request.state == State::granted) return report(request, 0);
  ++active_;
  finish(request, -ECANCELED);
}

void Pipeline::install(std::vector<Stage> stages, const StackView& view) {
  stages_ = std::move(stages);
  view_ = view;
  for (size_t index = 0; index < stages_.size(); ++index) stages_[index].executor->index = index;
}

void Pipeline::resume() {
  is_paused_ = is_stopping;
  std::multimap<uint64_t, RequestState*> by_arrival;
  requests_.for_each([&](RequestState& request) {
    if (request.state == State::paused) {
      ++active_;
      if (!find_entry(request)) request.interruption.is_cancelled = true;
    }
    if (request.state == State::paused || request.state == State::sleeping)
      by_arrival.emplace(request.arrival, &request);
  });
  for (const auto& [arrival, request] : by_arrival) {
    timers_.clear(request->timer);
    make_ready(*request);
  }
}

}  // namespace weir
