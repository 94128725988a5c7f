// The runtime's half of token_bucket: from options to the limits in shared memory.
#include <algorithm>
#include <cmath>

#include "token_bucket.hpp"

namespace weir::labmods {
namespace {

/// Long enough to make up for oversleeping, and short enough that the burst is not noticeable.
constexpr Duration default_burst_time = 50ms;
constexpr Tokens default_burst = 0;
constexpr Bytes largest_burst = 16384_GiB;

Result<> check(const TokenBucket::Limits& limits) {
  if (limits.burst && (limits.burst->value == 0_B || limits.burst->value > largest_burst)) {
    return bad_input(limits.burst->where, "a burst runs from 1 B to 16 TiB");
  }
  return {};
}

template <class Unit>
void set(Limit& limit, Rate<Unit> rate, Tokens unit, Tokens burst, Instant now) {
  if (rate.is_unlimited() || rate.is_paused()) {
    limit.set(rate.is_paused() ? Limit::paused : Limit::unlimited, 0, now);
    return;
  }
  const auto tokens = static_cast<Tokens>(std::llround(rate.per_second * static_cast<double>(unit)));
  limit.set(tokens, burst != default_burst ? burst : std::max(unit, tokens_in(tokens, default_burst_time)), now);
}

void set_all(TokenBucket::Level& level, const TokenBucket::Limits& limits, Instant now) {
  const Tokens burst = limits.burst ? limits.burst->value.count : default_burst;
  set(level.limits[TokenBucket::all_bytes], limits.rate, 1, burst, now);
  set(level.limits[TokenBucket::read_bytes], limits.read, 1, burst, now);
  set(level.limits[TokenBucket::written_bytes], limits.write, 1, burst, now);
  set(level.limits[TokenBucket::data_calls], limits.iops, tokens_per_call, default_burst, now);
  set(level.limits[TokenBucket::metadata_calls], limits.meta, tokens_per_call, default_burst, now);
}

void set_surcharges(TokenBucket::Shared& stack, const std::optional<Located<CostModel>>& cost) {
  for (const Op op : {Op::read, Op::write}) {
    const CostModel* model = cost ? &cost->value : nullptr;
    const auto direction = op == Op::read ? &CostModel::read : &CostModel::write;
    TokenBucket::Surcharge& surcharge = stack.surcharges[static_cast<size_t>(op)];
    surcharge.for_call = model != nullptr ? static_cast<Tokens>(std::llround(model->of_call(model->*direction))) : 0;
    surcharge.for_byte =
        model != nullptr ? std::llround((model->of_byte(model->*direction) - 1) * TokenBucket::Surcharge::whole) : 0;
  }
}

}  // namespace

Result<> TokenBucket::configure(const Options& options, Setup& setup) {
  WEIR_TRY(check(options));
  if (const Result<> valid = options.cost ? options.cost->value.check() : Result<>{}; !valid) {
    return bad_input(options.cost->where, valid.error().message);
  }
  for (const auto& [channel, limits] : options.channels) {
    WEIR_TRY(check(limits.value));
    WEIR_TRY(setup.use_channel({channel, limits.where}));
  }
  return {};
}

void TokenBucket::activate(const Options& options, Context& context, const std::map<std::string, ChannelId>& channels) {
  auto& stack = context.shared<Shared>();
  stack.has_several_channels = channels.size() > 1;
  stack.is_pooled = options.pooled.value_or(false);
  set_surcharges(stack, options.cost);
  set_all(stack, options, context.now());
  for (const auto& [channel, id] : channels) {
    const auto own = options.channels.find(channel);
    auto& level = context.per_channel<PerChannel>(id);
    // In this order, so that a channel created by a `per` rule always has either its own limits or its parent's.
    if (own == options.channels.end()) level.has_own_limits = false;
    set_all(level, own == options.channels.end() ? Limits{} : own->second.value, context.now());
    if (own == options.channels.end() || level.has_own_limits) continue;
    // The channel has had its burst from the pool. A stream of new channels would otherwise earn a burst each.
    if (stack.is_pooled && channel.find('/') != std::string::npos) {
      for (Bucket& bucket : level.buckets) bucket.start_empty(context.now());
    }
    level.has_own_limits = true;
  }
}

}  // namespace weir::labmods
