#include "runtime/mount/usage_meter.hpp"

#include <set>

#include "runtime/mount/made_channels.hpp"
#include "runtime/mount/statistics.hpp"

namespace weir {
namespace {

/// Less than the time between two samples.
constexpr Duration caller_idle_time = 500ms;

Usage usage_in(const ChannelTotals& totals) {
  return {{totals.read_bytes, totals.write_bytes, totals.read_ops, totals.write_ops, totals.meta_ops, totals.sync_ops,
           static_cast<uint64_t>(totals.waited.count())}};
}

uint64_t excess(uint64_t amount, uint64_t over) { return amount - std::min(amount, over); }

bool has_fallen(const Usage& before, const Usage& after) {
  return !std::ranges::equal(before, after, std::less_equal{});
}

/// Each entry's own counts, and those of the shards that name it.
std::vector<Usage> totals_of_callers(const StackView& view, const std::vector<ChannelId>& channels) {
  const std::span table = view.usage_table();
  // A shard that changes hands during the reading would be counted twice, or not at all.
  constexpr int most_tries = 4;
  for (int tries = 1;; ++tries) {
    std::vector<Usage> totals(table.size());
    std::vector<std::pair<const CounterShard*, uint32_t>> seen;
    for (const ChannelId channel : channels) {
      for (const CounterShard& shard : view.shards(channel)) {
        const uint32_t index = seen.emplace_back(&shard, shard.caller).second - 1;
        const auto& [read, written] = shard.moved;
        if (index < totals.size()) totals[index] += {{read.bytes, written.bytes, read.calls, written.calls}};
      }
    }
    for (size_t index = 0; index < table.size(); ++index) {
      Usage own{};
      std::ranges::copy(table[index].counts, own.begin());
      totals[index] += own;
    }
    const auto is_unchanged = [](const auto& each) { return each.first->caller == each.second; };
    if (tries == most_tries || std::ranges::all_of(seen, is_unchanged)) return totals;
  }
}

/// A program of an earlier release takes a shard over without changing its caller. The entry's total stays the same.
void release_shards(std::span<CounterShard> shards, CallerUsage& entry, size_t index) {
  for (CounterShard& shard : shards) {
    auto number = static_cast<uint32_t>(index + 1);
    if (shard.caller != number || !shard.caller.compare_exchange_strong(number, 0)) continue;
    for (const Op op : {Op::read, Op::write}) {
      entry.counts.at(counter::of_calls(op)) += shard.moved.at(static_cast<size_t>(op)).calls;
      entry.counts.at(counter::of_bytes(op)) += shard.moved.at(static_cast<size_t>(op)).bytes;
    }
  }
}

}  // namespace

Consumption UsageMeter::read(const MountedStack& stack, Instant now) {
  const StackView& view = stack.view();
  Channels channels;
  const auto add = [&](const std::string& name, ChannelId id) {
    const Usage total = usage_in(totals_of(view, id));
    if (!total.is_zero()) channels.try_emplace(name, Channel{id, {}}).first->second.total += total;
  };
  for (const auto& [name, id] : stack.plan().channels) add(name, id);
  for (const auto& [name, id] : made_channels_of(view, stack.plan().channels)) add(name, id);

  std::vector<Claim> claims = read_callers(view, channels, now);
  std::map<ChannelId, std::vector<Claim*>> by_channel;
  for (Claim& claim : claims) {
    if (claim.entry->channel) by_channel[*claim.entry->channel].push_back(&claim);
  }
  Consumption consumption;
  for (const auto& [name, grown] : growth_of(channels)) {
    std::vector<Claim*>& own = by_channel[channels.at(name).id];
    Usage unknown{};
    for (size_t index = 0; index < grown.size(); ++index) unknown[index] = divide(grown[index], index, own);
    if (!unknown.is_zero()) consumption[{stack_, name}] += unknown;
    for (const Claim* claim : own) {
      Consumer consumer = claim->entry->name;
      consumer.channel = name;
      if (!claim->granted.is_zero()) consumption[consumer] += claim->granted;
    }
  }
  channels_ = std::move(channels);

  // Callers are read after their channels, so they may be a few calls ahead. Those calls wait for the next reading.
  // What is not in its channel even then is no traffic: a client died while it took a shard over, or wrote nonsense.
  for (const Claim& claim : claims) {
    for (size_t index = 0; index < counter::count; ++index) {
      const uint64_t left = excess(claim.counted[index], claim.granted[index]);
      uint64_t& pending = claim.entry->pending[index];
      pending = claim.granted[index] < pending ? 0 : left;
      claim.entry->attributed[index] -= pending;
    }
  }
  return consumption;
}

std::map<std::string, Usage> UsageMeter::growth_of(const Channels& channels) const {
  std::map<std::string, Usage> earlier;
  const auto remains = [&](const std::string& name) { return channels.contains(name); };
  for (const auto& [name, before] : channels_) {
    const auto after = channels.find(name);
    const bool is_same = after != channels.end() && !has_fallen(before.total, after->second.total);
    earlier[is_same ? name : channel_inheriting_counts(name, remains)] += before.total;
  }
  std::map<std::string, Usage> growth;
  for (const auto& [name, channel] : channels) {
    Usage grown{};
    std::ranges::transform(channel.total, earlier[name], grown.begin(), excess);
    if (!grown.is_zero()) growth.emplace(name, grown);
  }
  return growth;
}

std::vector<UsageMeter::Claim> UsageMeter::read_callers(const StackView& view, const Channels& channels, Instant now) {
  std::vector<ChannelId> ids;
  for (const auto& [name, channel] : channels) ids.push_back(channel.id);
  const std::vector<Usage> totals = totals_of_callers(view, ids);
  std::vector<Claim> claims;
  for (size_t index = 1; index < totals.size(); ++index) {
    const CallerUsage& shared = view.usage_table()[index];
    const uint64_t key = shared.key;
    if (key == 0 && totals[index].is_zero() && !entries_.contains(index)) continue;
    Entry& entry = entries_[index];
    if (std::exchange(entry.key, key) != key) entry.busy_at = now;
    // A freed entry keeps its last name, for a call that was still under way.
    if (key != 0 && shared.is_named != 0) {
      entry.channel = shared.channel;
      entry.name = {stack_, {}, shared.user, text_in(shared.job), text_in(shared.program)};
    }
    Usage leased{};
    std::ranges::copy(shared.leased, leased.begin());
    Claim claim{&entry};
    // These counts wrap round, and fall when a channel's shards are cleared.
    const auto growth = [](uint64_t after, uint64_t before) { return after - before > INT64_MAX ? 0 : after - before; };
    std::ranges::transform(totals[index], std::exchange(entry.attributed, totals[index]), claim.counted.begin(),
                           growth);
    std::ranges::transform(leased, std::exchange(entry.leased, leased), claim.leased.begin(), growth);
    if (claim.counted.is_zero() && claim.leased.is_zero()) continue;
    entry.busy_at = now;
    claims.push_back(claim);
  }
  return claims;
}

/// Divides the growth of one of a channel's counters among its callers. Returns what none of them explains.
uint64_t UsageMeter::divide(uint64_t grown, size_t index, std::vector<Claim*>& claims) {
  // The smallest first, so that a count that is wrong takes nothing from the others.
  std::ranges::sort(claims, {}, [&](const Claim* claim) { return claim->counted[index]; });
  const auto unexplained_lease = [&](const Claim* claim) {
    return excess(claim->leased[index], index == counter::meta_ops ? 0 : claim->counted[index]);
  };
  __extension__ using Wide = unsigned __int128;
  Wide leased = 0;
  for (Claim* claim : claims) {
    grown -= claim->granted[index] = std::min(grown, claim->counted[index]);
    leased += unexplained_lease(claim);
  }
  // The rest was spent from leases that had no shard.
  for (Claim* claim : claims) {
    const uint64_t own = unexplained_lease(claim);
    if (own == 0) continue;
    const uint64_t part = std::min(own, static_cast<uint64_t>(Wide{grown} * own / leased));
    claim->granted[index] += part;
    grown -= part;
    leased -= own;
  }
  return grown;
}

void UsageMeter::free_idle_callers(const StackView& view, Instant now) {
  std::set<ChannelId> ids;
  for (const auto& [name, channel] : channels_) ids.insert(channel.id);
  for (auto& [index, entry] : entries_) {
    if (entry.key == 0 || now - entry.busy_at < caller_idle_time) continue;
    CallerUsage& shared = view.usage_table()[index];
    if (entry.channel && ids.contains(*entry.channel)) release_shards(view.shards(*entry.channel), shared, index);
    shared.is_named = 0;
    shared.key = entry.key = 0;
  }
}

}  // namespace weir
