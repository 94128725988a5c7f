#include "token_bucket.hpp"

#include <algorithm>

namespace weir::labmods {
namespace {

using Meter = TokenBucket::Meter;
using Scratch = TokenBucket::Scratch;

/// A ticket covers at most this much time at the rate, so one request delays another by at most this long.
constexpr Duration instalment_time = 10ms;
constexpr Bytes largest_instalment = 1_MiB;
/// A channel waits one quantum for each busy channel, and the channel's own burst must cover that wait.
constexpr Duration quantum_time = 1ms;

/// One of the buckets that a request must pass.
struct Gate {
  const Limit* limit;
  Bucket* bucket;
  Share* share;  ///< Null unless channels compete for the bucket.
  Tokens rate;
  uint8_t number;
  bool counts_calls;
  Tokens call_price;
  /// In units of 1/`whole` token.
  Tokens byte_price;

  static constexpr Tokens whole = TokenBucket::Surcharge::whole;

  [[nodiscard]] Tokens tokens(Cost cost) const {
    return cost.calls * call_price + static_cast<Tokens>(__uint128_t{cost.bytes.count} * byte_price / whole);
  }
  [[nodiscard]] Bytes bytes_for(Tokens tokens) const {
    return {byte_price == whole ? tokens : tokens / byte_price * whole + tokens % byte_price * whole / byte_price};
  }
  [[nodiscard]] TicketQueue& queue(Scratch::Held held) const {
    if (held == Scratch::Held::in_share && share != nullptr) return *share;
    return *bucket;
  }
};

std::span<const Meter> meters_of(Op op) {
  static constexpr std::array reading{Meter::read_bytes, Meter::all_bytes, Meter::data_calls};
  static constexpr std::array writing{Meter::written_bytes, Meter::all_bytes, Meter::data_calls};
  static constexpr std::array syncing{Meter::data_calls};
  static constexpr std::array other{Meter::metadata_calls};
  if (moves_data(op)) return op == Op::read ? reading : writing;
  return is_metadata(op) ? other : syncing;
}

bool has_parents_limits(const Request& request, Context& context) {
  return request.options_channel != request.channel &&
         !context.per_channel<TokenBucket::PerChannel>(request.channel).has_own_limits;
}

bool draws_on_pool(const Request& request, Context& context) {
  return context.shared<TokenBucket::Shared>().is_pooled && has_parents_limits(request, context);
}

/// Visits the gates that have a limit, in order, for as long as `visit` returns true.
template <class Visit>
void each_gate(const Request& request, Context& context, bool is_pooled, Visit visit) {
  auto& stack = context.shared<TokenBucket::Shared>();
  auto& channel = context.per_channel<TokenBucket::PerChannel>(request.channel);
  auto& owner = is_pooled || has_parents_limits(request, context)
                    ? context.per_channel<TokenBucket::PerChannel>(request.options_channel)
                    : channel;
  auto& channel_buckets = is_pooled ? owner.buckets : channel.buckets;
  const bool competes = request.channel != default_channel || stack.has_several_channels;
  uint8_t number = 0;
  for (const bool is_stacks : {false, true}) {
    for (const Meter meter : meters_of(request.op)) {
      const Limit& limit = is_stacks ? stack.limits[meter] : owner.limits[meter];
      const Tokens rate = limit.rate;
      ++number;
      if (rate == Limit::unlimited) continue;
      const bool counts_calls = meter >= Meter::data_calls;
      Gate gate{.limit = &limit,
                .bucket = is_stacks ? &stack.buckets[meter] : &channel_buckets[meter],
                .share = is_stacks && competes ? &channel.shares[meter] : nullptr,
                .rate = rate,
                .number = number,
                .counts_calls = counts_calls,
                .call_price = counts_calls ? tokens_per_call : 0,
                .byte_price = counts_calls ? 0 : Gate::whole};
      if (meter == Meter::all_bytes) {
        const TokenBucket::Surcharge& surcharge = stack.surcharges[request.op == Op::read ? 0 : 1];
        gate.call_price = surcharge.for_call.load(std::memory_order_relaxed);
        gate.byte_price =
            std::max<Tokens>(1, Gate::whole + static_cast<Tokens>(surcharge.for_byte.load(std::memory_order_relaxed)));
      }
      if (!visit(gate)) return;
    }
  }
}

/// Available tokens come straight from the bucket. Only a request that must wait goes through its channel's share.
Scratch::Held choose_queue(const Gate& gate, int64_t tokens) {
  if (gate.share == nullptr) return Scratch::Held::in_bucket;
  const int64_t credit = gate.share->level();
  return credit >= 0 && credit < tokens && gate.bucket->level() >= tokens ? Scratch::Held::in_bucket
                                                                          : Scratch::Held::in_share;
}

Verdict cross(const Gate& gate, Cost due, Scratch& scratch, Context& context) {
  const Tokens tokens = gate.tokens(due);
  const uint32_t resets = gate.limit->resets;
  if (scratch.gate != gate.number || scratch.resets != resets)
    scratch = {0, resets, gate.number, {}, scratch.is_pooled};
  if (gate.rate == Limit::paused) return resume_at(Instant::max());
  gate.bucket->refill(*gate.limit, context.host());
  if (gate.share != nullptr) gate.share->catch_up(*gate.bucket, *gate.limit);

  if (scratch.held == Scratch::Held::nothing) {
    const Scratch::Held held = choose_queue(gate, static_cast<int64_t>(tokens));
    if (!gate.counts_calls && gate.queue(held).level() < static_cast<int64_t>(tokens)) {
      const Bytes instalment =
          std::clamp(gate.bytes_for(tokens_in(gate.rate, instalment_time)), 1_B, largest_instalment);
      if (due.bytes > instalment) return divide(instalment);
    }
    scratch.ticket = gate.queue(held).take(tokens);
    scratch.held = held;
  }

  const Tokens quantum = std::max(tokens_in(gate.rate, quantum_time), gate.counts_calls ? tokens_per_call : 1);
  const int64_t shortfall = scratch.held == Scratch::Held::in_share && gate.share != nullptr
                                ? gate.share->draw(scratch.ticket, tokens, *gate.bucket, quantum)
                                : gate.bucket->shortfall(scratch.ticket);
  return shortfall > 0 ? resume_at(context.now() + time_for(gate.rate, static_cast<Tokens>(shortfall))) : forward();
}

}  // namespace

Verdict TokenBucket::submit(const Request& request, Context& context) {
  auto& scratch = context.scratch<Scratch>();
  const bool is_pooled = draws_on_pool(request, context);
  // A ticket means nothing in another bucket.
  const bool changes_bucket = request.resumed() && scratch.is_pooled != is_pooled;
  if (changes_bucket) cancel(request, context);
  if (!request.resumed() || changes_bucket) scratch = {0, 0, 0, {}, is_pooled};
  Verdict verdict = forward();
  each_gate(request, context, is_pooled, [&](const Gate& gate) {
    const Tokens tokens = gate.tokens(request.due);
    // A paused limit also stops a call that costs nothing now and pays afterwards for the bytes that it moved.
    const bool is_free = tokens == 0 && (gate.rate != Limit::paused || gate.counts_calls);
    if (gate.number < scratch.gate || is_free) return true;
    verdict = cross(gate, request.due, scratch, context);
    return verdict.action == Verdict::Action::forward;
  });
  if (verdict.action == Verdict::Action::divide) cancel(request, context);
  return verdict;
}

void TokenBucket::cancel(const Request& request, Context& context) {
  const auto& scratch = context.scratch<Scratch>();
  each_gate(request, context, scratch.is_pooled, [&](const Gate& gate) {
    if (gate.number < scratch.gate) gate.bucket->give(gate.tokens(request.due));
    if (gate.number == scratch.gate && scratch.held != Scratch::Held::nothing && scratch.resets == gate.limit->resets) {
      gate.queue(scratch.held).cancel(scratch.ticket, gate.tokens(request.due));
    }
    return true;
  });
}

void TokenBucket::refund(const Request& request, Context& context, Cost unused, Cost lease) {
  each_gate(request, context, draws_on_pool(request, context), [&](const Gate& gate) {
    if (gate.tokens(lease) > 0) gate.bucket->end_lease(gate.tokens(lease), context.host());
    if (gate.tokens(unused) > 0) gate.bucket->give(gate.tokens(unused));
    return true;
  });
}

Cost TokenBucket::spare(const Request& request, Context& context) {
  Cost most{Bytes{UINT64_MAX}, UINT64_MAX};
  each_gate(request, context, draws_on_pool(request, context), [&](const Gate& gate) {
    Tokens tokens = 0;
    if (gate.rate != Limit::paused) {
      gate.bucket->refill(*gate.limit, context.host());
      tokens = gate.bucket->spare(*gate.limit, context.host());
    }
    const Tokens for_each = gate.call_price > 0 && gate.byte_price > 0 ? tokens / 2 : tokens;
    if (gate.call_price > 0) most.calls = std::min(most.calls, for_each / gate.call_price);
    if (gate.byte_price > 0) most.bytes = std::min(most.bytes, gate.bytes_for(for_each));
    return tokens > 0;
  });
  return most;
}

void TokenBucket::lend(const Request& request, Context& context, Cost lease) {
  each_gate(request, context, draws_on_pool(request, context), [&](const Gate& gate) {
    gate.bucket->lend(gate.tokens(lease), context.host());
    return true;
  });
}

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::TokenBucket)
