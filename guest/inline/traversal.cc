#include "guest/inline/traversal.hpp"

#include <algorithm>
#include <weir/hash.hpp>

namespace weir {

template <class Call>
auto InlineTraversal::with_context(Host& host, size_t module, Call call) {
  const ModuleMemory memory = stack_->memory(module, modules_);
  Context context{host, memory, scratch_.data() + modules_[module].scratch_offset, &sizes_, call_};
  return call(stack_->object(module, modules_), context);
}

[[gnu::always_inline]] inline Verdict InlineTraversal::submit_now(Host& host, size_t module) {
  return with_context(host, module, [&](void* object, Context& context) {
    return stack_->hooks[module]->submit(object, request_, context);
  });
}

Verdict InlineTraversal::submit(Host& host, size_t module) { return submit_now(host, module); }

template <class Hook, class Call>
void InlineTraversal::each_visited(Clock& clock, Hook Hooks::*hook, Call call) {
  StackHost host{*stack_, clock};
  const std::pair channels{request_.channel, request_.options_channel};
  for (size_t index = visited_count_; index-- > 0;) {
    const Visit& visit = visited_[index];
    if (const Hook function = stack_->hooks[visit.module]->*hook) {
      request_.channel = visit.channel;
      request_.options_channel = ChannelId{visit.options_channel};
      with_context(host, visit.module, [&](void* object, Context& context) { call(function, object, context); });
    }
  }
  std::tie(request_.channel, request_.options_channel) = channels;
}

void InlineTraversal::restart(Cost due, bool is_instalment) {
  modules_ = stack_->modules_in_force();
  request_.due = is_repeat_ ? Cost{} : due;
  request_.channel = request_.options_channel = default_channel;
  request_.is_resumed = false;
  sizes_ = {};
  at_ = ModuleIndex{0};
  audience_ = is_repeat_ ? Audience::all_but_limits : (is_instalment ? Audience::limits : Audience::all);
  if ((request_.flags & call_flag::is_implied) != 0) {
    audience_ = request_.op == Op::close ? Audience::observers : Audience::guards;
  }
  visited_count_ = 0;
  is_change_ = includes(stack_->needs(), Needs::copies) && !is_instalment && outdates_copies(request_);
  if (is_modules_own_) [[unlikely]] {
    request_.channel = own_start_.channel;
    request_.options_channel = ChannelId{own_start_.options_channel};
    at_ = ModuleIndex{own_start_.module};
  }
}

/// A change that a classifier sent past a cache would leave the cache stale.
[[gnu::noinline]] void InlineTraversal::announce_change(Clock& clock) {
  StackHost host{*stack_, clock};
  for (uint8_t module = 0; module < stack_->shape->module_count; ++module) {
    if (!keeps_copies(module)) continue;
    if (submit(host, module).action == Verdict::Action::block) submit_blocking(clock, module);
    visited_[visited_count_++] = {default_channel, 0, module};
  }
}

bool InlineTraversal::is_in_audience(size_t module) const {
  const Role role = stack_->hooks[module]->role;
  switch (audience_) {
    case Audience::all: return true;
    case Audience::limits: return role == Role::classifies || role == Role::limits;
    case Audience::all_but_limits: return role != Role::limits;
    case Audience::guards:
      return role == Role::classifies || includes(stack_->extension().modules[module].needs, Needs::exact_paths);
    case Audience::observers: return role == Role::classifies || stack_->observers[module] != nullptr;
  }
  return true;
}

Verdict InlineTraversal::advance(Clock& clock) {
  if (is_change_ && visited_count_ == 0) [[unlikely]] {
    announce_change(clock);
  }
  StackHost host{*stack_, clock};
  while (at_ != no_module) {
    const auto module = static_cast<uint8_t>(at_);
    at_ = modules_[module].next;
    if ((audience_ != Audience::all && !is_in_audience(module)) || (is_change_ && keeps_copies(module))) continue;

    Verdict verdict = submit_now(host, module);
    if (verdict.action == Verdict::Action::block && keeps_copies(module)) [[unlikely]] {
      verdict = submit_blocking(clock, module);
    }
    request_.is_resumed = verdict.action == Verdict::Action::resume;
    if (verdict.action == Verdict::Action::resume || verdict.action == Verdict::Action::divide) {
      at_ = ModuleIndex{module};
      return verdict;
    }
    if (verdict.action > Verdict::Action::done) return done(-EOPNOTSUPP);
    const bool is_answered = call_ != nullptr && call_->outcome == CallState::Outcome::answered;
    if (verdict.action == Verdict::Action::done && (static_cast<int64_t>(verdict.argument) < 0 || is_answered)) {
      return verdict;
    }
    visited_[visited_count_++] = {request_.channel, static_cast<uint16_t>(request_.options_channel), module};
    if (verdict.action != Verdict::Action::forward) break;
    if (verdict.next != no_module) at_ = verdict.next;
  }
  return grant();
}

Verdict InlineTraversal::pass(Clock& clock) {
  for (;;) {
    const Verdict verdict = advance(clock);
    if (verdict.action == Verdict::Action::grant || verdict.action == Verdict::Action::done) return verdict;
    // A classifier may hold a caller that matches no rule.
    at_ = modules_[static_cast<size_t>(at_)].next;
    request_.is_resumed = false;
  }
}

Verdict InlineTraversal::skip_limits(Cost due, Clock& clock) {
  restart(due, false);
  if (audience_ == Audience::all) audience_ = Audience::all_but_limits;
  return pass(clock);
}

void InlineTraversal::skip_to_observers(Clock& clock) {
  restart({}, false);
  if (audience_ == Audience::guards) return;
  audience_ = Audience::observers;
  pass(clock);
}

void InlineTraversal::withdraw(Clock& clock) {
  if (const auto waited_at = static_cast<size_t>(at_); request_.is_resumed && stack_->hooks[waited_at]->cancel) {
    StackHost host{*stack_, clock};
    with_context(host, waited_at,
                 [&](void* object, Context& context) { stack_->hooks[waited_at]->cancel(object, request_, context); });
  }
  refund(clock, request_.due, {});
  request_.is_resumed = false;
  visited_count_ = 0;
}

void InlineTraversal::finish(Clock& clock, int64_t result, Bytes unused) {
  request_.result = result;
  each_visited(clock, &Hooks::complete,
               [&](auto complete, void* object, Context& context) { complete(object, request_, context); });
  if (unused > 0_B) refund(clock, {.bytes = unused}, {});
  // A channel counts what its limits charge, and a cache's hit reaches none.
  const bool is_hit = call_ != nullptr && call_->copy.is_current && includes(stack_->needs(), Needs::copies);
  if ((request_.flags & call_flag::is_implied) != 0 || is_hit) return;
  stack_->count(request_, request_.due.calls);
}

void InlineTraversal::refund(Clock& clock, Cost unused, Cost lease) {
  each_visited(clock, &Hooks::refund,
               [&](auto hook, void* object, Context& context) { hook(object, request_, context, unused, lease); });
}

Cost InlineTraversal::spare(Clock& clock, Cost wanted) {
  each_visited(clock, &Hooks::spare, [&](auto hook, void* object, Context& context) {
    const Cost offer = hook(object, request_, context);
    wanted = {std::min(wanted.bytes, offer.bytes), std::min(wanted.calls, offer.calls)};
  });
  return wanted;
}

void InlineTraversal::lend(Clock& clock, Cost lease) {
  each_visited(clock, &Hooks::lend,
               [&](auto hook, void* object, Context& context) { hook(object, request_, context, lease); });
}

uint64_t InlineTraversal::route_key() const {
  const Shape& shape = *stack_->shape;
  // A lease for metadata covers a whole directory, and the door knows nothing of the calls that it covers.
  if (is_metadata(request_.op) && stack_->needs() != Needs::nothing && stack_->needs_of_modules() != Needs::nothing)
    return 0;
  if (stack_->is_timed(request_) || stack_->writes_back(request_)) return 0;
  uint64_t key = uint64_t(shape.id) + shape.epoch;
  // Other rules may put other files in the same channel.
  if (modules_ != shape.modules.data()) key = ~key;
  for (size_t index = 0; index < visited_count_; ++index) {
    const Visit& visit = visited_[index];
    if (!stack_->hooks[visit.module]->repeatable) return 0;
    key = mix(key, uint64_t{visit.module} << 32U | uint32_t(visit.channel));
  }
  const Caller& caller = *request_.caller;
  key = mix(key + sizes_.least.count + (sizes_.most.count << 32U), uint64_t{caller.user} << 32U | caller.group);
  key = mix(key, caller.pid);
  if (shape.reads_thread) key = mix(mix(key, caller.thread), caller.context);
  return key | 1U;
}

}  // namespace weir
