#include "runtime/engine/local_port.hpp"

#include "guest/shared/futex.hpp"
#include "runtime/plan/allow.hpp"

namespace weir {
namespace {

// Between two looks at a caller whose request waits, the time doubles from the one to the other.
constexpr Duration first_interval = 2ms;
constexpr Duration longest_interval = 100ms;

}  // namespace

/// A thread's wait for one answer. The answer is mostly there before the wait begins.
struct EnginePort::Answer {
  enum : uint32_t { pending, awaited, given };

  static void give(void* argument, const Request& request) {
    Answer& answer = *static_cast<Answer*>(argument);
    const RequestState& job = static_cast<const RequestState&>(request);
    answer.result = job.result;
    if (job.state == RequestState::State::granted) answer.granted = const_cast<RequestState*>(&job);
    if (answer.state.exchange(given) == awaited) futex_wake(answer.state);
  }

  bool arrives_within(Duration time) {
    uint32_t seen = pending;
    if (state.compare_exchange_strong(seen, awaited) || seen == awaited) futex_wait(state, awaited, time);
    return state == given;
  }

  std::atomic<uint32_t> state = pending;
  int64_t result = 0;
  RequestState* granted = nullptr;
};

EnginePort::EnginePort(std::shared_ptr<Engine> engine, WorkerPool& pool, std::string at,
                       std::shared_ptr<PortGroup> group)
    : engine_{std::move(engine)}, pool_{pool}, at_{std::move(at)}, group_{std::move(group)} {
  if (!group_) return;
  const std::lock_guard lock{group_->mutex_};
  group_->local_ports_.insert(this);
}

EnginePort::~EnginePort() {
  if (group_) {
    const std::lock_guard lock{group_->mutex_};
    group_->local_ports_.erase(this);
  }
  // The turn that gave the last answer may still be using this.
  const Engine::Turn turn{*engine_};
}

/// Workers are woken only for what they do not know of yet.
template <class Action>
void EnginePort::in_turn(Action action) {
  Instant known;
  {
    const Engine::Turn turn{*engine_};
    known = engine_->due_at();
    action();
  }
  if (engine_->is_polling() || engine_->due_at() < known) pool_.wake(*engine_);
}

void PortGroup::cancel_requests() {
  const std::lock_guard lock{mutex_};
  for (EnginePort* local_port : local_ports_)
    local_port->in_turn([local_port] { local_port->engine_->cancel(*local_port); });
}

void PortGroup::follow(const RequestState& outer, void (Engine::*action)(RequestState&)) {
  const std::lock_guard lock{mutex_};
  for (EnginePort* local_port : local_ports_)
    local_port->in_turn([&] { local_port->engine_->follow_link(*local_port, outer, action); });
}

RequestState& EnginePort::start(const Request& request, Reply reply, void* argument) {
  RequestState& job = engine_->new_job();
  static_cast<Request&>(job) = request;
  job.is_resumed = false;
  job.channel = job.options_channel = default_channel;
  job.total = {moves_data(job.op) ? job.size : 0_B, 1};
  job.origin = this;
  job.sending = {.reply = reply, .argument = argument};
  engine_->start_at(job, at_);
  return job;
}

void EnginePort::send(const Request& request, Reply reply, void* argument) {
  in_turn([&] { start(request, reply, argument); });
}

void EnginePort::await_answer(const Request& request, Answer& answer) {
  RequestState* job = nullptr;
  in_turn([&] { job = &start(request, Answer::give, &answer); });
  if (caller_state == nullptr) {
    while (!answer.arrives_within(1h)) continue;
    return;
  }
  // The kernel cuts a large call into many requests, and each of them is to go ahead at once.
  const uint32_t pid = request.caller->pid;
  for (Duration time = pid != 0 && pid == stopping_pid_ ? 0s : first_interval; !answer.arrives_within(time);
       time = std::clamp(2 * time, first_interval, longest_interval)) {
    const CallerState state = caller_state(*request.caller);
    if (state == CallerState::waiting) {
      uint32_t expected = pid;
      stopping_pid_.compare_exchange_strong(expected, 0);
      continue;
    }
    stopping_pid_ = pid;
    // This door enforces its limits, so another user's signals move no data past them. A close must not be lost.
    const bool is_close = request.op == Op::close;
    in_turn([&] {
      // Once it is answered, the job may be another's.
      if (answer.state != Answer::given && state == CallerState::dying && !is_close) engine_->withdraw(*job);
      if (answer.state != Answer::given && !job->is_cancelled && (is_close || may_skip_limits(request.caller->user))) {
        engine_->expedite(*job);
      }
    });
  }
}

int64_t EnginePort::call(const Request& request) {
  Answer answer;
  await_answer(request, answer);
  return answer.result;
}

int64_t EnginePort::ask(const Request& request, const std::function<int64_t()>& own_call) {
  Request asking = request;
  asking.asks_permission = true;
  Answer answer;
  await_answer(asking, answer);
  if (answer.granted == nullptr) return answer.result;
  const int64_t result = own_call();
  in_turn([&] { engine_->report(*answer.granted, result); });
  return result;
}

bool EnginePort::allows(const Caller& caller) {
  return may_use({caller.user, caller.group, caller.pid, {caller.other_groups.begin(), caller.other_groups.end()}},
                 engine_->allowed());
}

void EnginePort::end(const RequestState& job, bool is_answered) {
  if (!is_answered) job.sending.reply(job.sending.argument, job);
}

void EnginePort::grant(const RequestState& job) { job.sending.reply(job.sending.argument, job); }

}  // namespace weir
