#include "growth.hpp"

#include <weir/quantity.hpp>

#include "compactor.hpp"
#include "recovery.hpp"

namespace weir::labkvs {
namespace {

/// More than a store reserves, so that a merge never lowers the capacity.
constexpr uint64_t fewest_new_segments = 8;
/// The log goes on this much further after a merge. So no record of a merge that failed ever fits the old log.
constexpr uint64_t skipped_positions = uint64_t{1} << 40U;
constexpr int parallel_reads = 32;

uint32_t first_new_segment(const Superblock& old, const Superblock& grown) {
  return static_cast<uint32_t>(round_up(old.size(), grown.segment_size) / grown.segment_size);
}

Task<int64_t> wipe_from(Next next, const Superblock& grown, uint32_t& next_segment) {
  const Blocks block{block_size};
  while (next_segment < grown.segment_count) {
    const uint64_t start = next_segment++ * grown.segment_size;
    int64_t error = co_await read_exactly(next, start, block.bytes());
    if (error < 0) co_return error;
    if (!read_head(block.bytes(), grown.store_id)) continue;
    const Blocks zeroes{grown.stretch()};
    std::ranges::fill(zeroes.bytes(), std::byte{});
    for (uint64_t left = grown.segment_size; error == 0 && left > 0; left -= grown.stretch()) {
      error = co_await write_exactly(next, start + left - grown.stretch(), zeroes.bytes());
    }
    if (error < 0) co_return error;
  }
  co_return 0;
}

/// The new room may have records of this very store: of a merge that a crash ended, or from before a smaller backup was
/// copied onto the device. Recovery must not find them.
Task<int64_t> wipe_new_room(Next next, const Superblock& old, const Superblock& grown) {
  uint32_t next_segment = first_new_segment(old, grown);
  TaskGroup readers;
  for (int count = 0; count < parallel_reads; ++count) readers.start(wipe_from(next, grown, next_segment));
  const int64_t error = co_await readers.all_ended();
  if (error < 0) co_return error;
  co_return co_await next.sync();
}

void announce(Executor& executor, const Superblock& old, const Superblock& grown) {
  executor.say(
      fmt::format("the store has grown from {} to {}", to_text(Bytes{old.size()}), to_text(Bytes{grown.size()})));
}

}  // namespace

bool should_merge_segments(const Superblock& superblock, uint64_t device_size) {
  const Superblock grown = superblock.grown_to(device_size, Superblock::segment_size_for(device_size));
  return grown.segment_size > superblock.segment_size &&
         grown.segment_count >= first_new_segment(superblock, grown) + fewest_new_segments;
}

Task<int64_t> add_segments(Executor& executor, Superblock superblock) {
  Superblock grown = superblock.grown_to(executor.device().size.count, superblock.segment_size);
  if (grown.segment_count == superblock.segment_count) co_return 0;
  int64_t error = co_await wipe_new_room(Next{executor}, superblock, grown);
  if (error == 0) error = co_await write_superblocks(Next{executor}, grown);
  if (error == 0) announce(executor, superblock, grown);
  co_return error;
}

Task<int64_t> merge_segments(Executor& executor, Superblock superblock, Contents& contents, const Log& log) {
  const uint64_t device_size = executor.device().size.count;
  Superblock grown = superblock.grown_to(device_size, Superblock::segment_size_for(device_size));
  const uint32_t first = first_new_segment(superblock, grown);
  if ((grown.segment_count - first - fewest_new_segments) * grown.segment_size < 3 * contents.entry_bytes) {
    co_return co_await add_segments(executor, superblock);
  }
  int64_t error = co_await wipe_new_room(Next{executor}, superblock, grown);
  if (error < 0) co_return error;

  // The tail is in private memory, since nothing counts until it is durable.
  Tail tail{grown, 0, false};
  std::vector<Segment> segments(grown.segment_count);
  Log new_log{executor, grown, tail, segments};
  for (uint32_t index = grown.segment_count; index-- > first;) new_log.free_segment(index, false);
  const uint64_t start = round_up(log.head() + skipped_positions, grown.segment_size);
  const Blocks block{block_size};
  const Log::End end{start, start, 0, block.bytes(), log.epoch()};
  error = co_await new_log.resume(end);
  Compactor compactor{executor, grown, contents, new_log, {}};
  if (error == 0) error = co_await compactor.renew_checkpoint();
  co_await new_log.quiesce(executor.now());
  if (error == 0) announce(executor, superblock, grown);
  co_return error;
}

}  // namespace weir::labkvs
