#include "guest/shared/stack_view.hpp"

#include <algorithm>
#include <weir/hash.hpp>

namespace weir {
namespace {

void write_name(MadeChannel& entry, ChannelId parent, Per per, uint32_t number, std::string_view job) {
  entry.parent = parent;
  entry.per = per;
  entry.number = number;
  entry.job_length = static_cast<uint8_t>(std::min(job.size(), entry.job.size()));
  std::copy_n(job.begin(), entry.job_length, entry.job.begin());
  entry.is_named.store(1, std::memory_order_release);
}

/// The entry with `key`, which is added if it is new and there is room.
MadeChannel* find_or_add(std::span<MadeChannel> table, uint64_t key) {
  for (;;) {
    MadeChannel* vacancy = nullptr;
    uint64_t vacancy_key = 0;
    for (size_t probe = 0; probe < table.size(); ++probe) {
      MadeChannel& entry = table[(key + probe) % max_made_channels];
      const uint64_t found = entry.key.load(std::memory_order_acquire);
      if (found == key) return &entry;
      if (found <= MadeChannel::vacated && vacancy == nullptr) {
        vacancy = &entry;
        vacancy_key = found;
      }
      if (found == 0) break;
    }
    if (vacancy == nullptr || vacancy->key.compare_exchange_strong(vacancy_key, key)) return vacancy;
  }
}

using JobName = decltype(MadeChannel::job);

/// A controller finds a channel again by its name. So a job that is too long for one ends in a hash of the whole.
std::string_view shortened(std::string_view job, JobName& room) {
  constexpr size_t digits = 16;
  size_t length = room.size() - digits - 1;
  while (length > 0 && (static_cast<uint8_t>(job[length]) & 0xc0U) == 0x80) --length;
  std::copy_n(job.begin(), length, room.begin());
  room[length++] = '~';
  const uint64_t hash = mix(0, job);
  for (size_t digit = 0; digit < digits; ++digit) room[length++] = "0123456789abcdef"[hash >> 4 * digit & 15U];
  return {room.data(), length};
}

}  // namespace

ChannelId StackView::channel_for(ChannelId parent, Per per, const Caller& caller) const {
  if (per == Per::job && caller.job.empty()) return parent;
  std::string_view job = per == Per::job ? caller.job : std::string_view{};
  JobName room;
  if (job.size() > room.size()) job = shortened(job, room);
  const uint32_t number = per == Per::job ? 0 : (per == Per::user ? caller.user : caller.group);
  const uint64_t key = mix(mix(mix(uint64_t(parent), uint64_t(per) << 32U), number), job) | 1ULL << 63U;
  MadeChannel* entry = find_or_add(made_channels(), key);
  if (entry == nullptr) return parent;
  if (entry->is_named.load(std::memory_order_acquire) == 0) write_name(*entry, parent, per, number, job);
  return ChannelId{first_made_channel + static_cast<uint32_t>(entry - made_channels().data())};
}

CallerUsage& StackView::find_usage(const Request& request) const {
  const std::span table = usage_table().first<CallerUsage::table_size>();
  return request.caller != nullptr ? CallerUsage::find_or_add(table, *request.caller, request.channel) : table[0];
}

void StackView::note_lease(const Request& request, Cost lease, CounterShard* shard) const {
  CallerUsage* own = usage_of(request);
  if (own == nullptr || request.op == Op::sync) return;
  own->leased[counter::of_calls(request.op)].fetch_add(lease.calls, std::memory_order_relaxed);
  if (!moves_data(request.op)) return;
  const uint64_t likely_bytes = std::min(lease.bytes.count, lease.calls * request.size.count);
  own->leased[counter::of_bytes(request.op)].fetch_add(likely_bytes, std::memory_order_relaxed);

  const std::span table = usage_table();
  const auto number = static_cast<uint32_t>(own - table.data()) + 1;
  if (shard == nullptr || shard->caller.load(std::memory_order_relaxed) == number) return;
  // What the shard has counted so far stays with the earlier caller.
  const uint32_t earlier = shard->caller.exchange(number) - 1;
  const auto hand_over = [&](counter::Index index, uint64_t amount) {
    own->counts[index].fetch_sub(amount, std::memory_order_relaxed);
    if (earlier < table.size()) table[earlier].counts[index].fetch_add(amount, std::memory_order_relaxed);
  };
  for (const Op op : {Op::read, Op::write}) {
    hand_over(counter::of_calls(op), shard->moved[static_cast<size_t>(op)].calls.load(std::memory_order_relaxed));
    hand_over(counter::of_bytes(op), shard->moved[static_cast<size_t>(op)].bytes.load(std::memory_order_relaxed));
  }
}

void StackView::count(const Request& request, uint64_t calls) const {
  // The caller first, and the runtime reads it last: it then never finds a call in a channel before it knows whose.
  if (CallerUsage* usage = usage_of(request)) {
    usage->counts[counter::of_calls(request.op)].fetch_add(calls, std::memory_order_relaxed);
    if (moves_data(request.op) && request.result > 0) {
      usage->counts[counter::of_bytes(request.op)].fetch_add(uint64_t(request.result), std::memory_order_relaxed);
    }
  }
  ChannelCounters& channel = counters(request.channel);
  if (!moves_data(request.op)) {
    (is_metadata(request.op) ? channel.metadata_calls : channel.sync_calls).fetch_add(calls, std::memory_order_release);
    return;
  }
  CounterShard::Direction& moved = channel.common.moved[static_cast<size_t>(request.op)];
  moved.calls.fetch_add(calls, std::memory_order_release);
  if (request.result > 0) moved.bytes.fetch_add(static_cast<uint64_t>(request.result), std::memory_order_release);
}

}  // namespace weir
