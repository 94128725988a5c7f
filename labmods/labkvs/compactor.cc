#include "compactor.hpp"

#include <algorithm>

#include "recovery.hpp"

namespace weir::labkvs {
namespace {

/// The superblocks' segment, the open segment, and room to move pieces and to delete keys when the store is full.
constexpr uint64_t reserved_segments = 5;
/// Recovery replays about this much log after the checkpoint, or `replay_factor` times the checkpoint's size if larger.
constexpr uint64_t longest_replay = (512_MiB).count;
constexpr uint64_t replay_factor = 8;
/// These two bound what a sync has to write before it frees a segment, and so how long a writer waits.
constexpr uint64_t largest_round = (8_MiB).count;
constexpr uint64_t rounds_of_headroom = 3;
constexpr uint64_t smallest_early_sync = (4_MiB).count;
constexpr int most_failed_rounds = 3;

/// In bytes a second.
constexpr double fastest_paced_rate = 4e9;
constexpr Duration shortest_pause = 200us;
constexpr Duration longest_pause = 20ms;

constexpr Duration idle_after = 1s;
/// The next writes will want these, so an idle store does not discard them.
constexpr size_t kept_when_idle = 2;
constexpr uint64_t most_moved_at_stop = (64_MiB).count;

}  // namespace

uint64_t Compactor::capacity() const {
  return (superblock_.segment_count - reserved_segments) * (superblock_.segment_size / 100 * 89);
}

uint64_t Compactor::spare() const {
  uint64_t taken = used();
  for (const auto& saved : contents_.saved) taken += saved->value_bytes + saved->entry_bytes;
  return capacity() - std::min(capacity(), taken);
}

/// The bytes that one round sets out to gain.
uint64_t Compactor::round_size() const {
  return std::min(superblock_.size() / 64, std::max(largest_round, superblock_.segment_size));
}

/// The room that writers must leave free. It exceeds the minimum, so that moves go on during a sync.
uint64_t Compactor::writers_floor() const {
  return checkpoint_size() + 2 * superblock_.segment_size +
         std::max(mover_.claimed, std::min(2 * round_size(), spare() / 8));
}

/// A lower bound on the bytes that emptying the segment would gain.
uint64_t Compactor::garbage_in(const Segment& segment) const {
  const uint64_t cost = segment.live + segment.live / 12;
  return segment.is_free || segment.is_emptied ? 0
                                               : superblock_.segment_size - std::min(cost, superblock_.segment_size);
}

bool Compactor::is_pinned(const Segment& segment) const {
  return segment.sequence >= superblock_.checkpoint / superblock_.segment_size;
}

/// The room above the floor that compaction tries to keep.
uint64_t Compactor::headroom() const {
  return std::min({superblock_.size() / 32, rounds_of_headroom * round_size() + checkpoint_size(), spare() / 4});
}

bool Compactor::is_short_of_room() const {
  return log_.room() + emptied_.size() * superblock_.segment_size < writers_floor() + wanted_ + headroom();
}

/// The allowed rate falls with the square of the headroom that is left. So a slow sync or a checkpoint delays many
/// calls a little, where one call would otherwise wait for all of it.
Instant Compactor::pace(uint64_t bytes) {
  if (!is_working_ && !is_syncing_) return {};
  const auto whole = static_cast<double>(headroom());
  const auto left = static_cast<double>(log_.room() - std::min(log_.room(), writers_floor()) + bytes);
  if (left >= whole) return {};
  const std::chrono::duration<double> delay{static_cast<double>(bytes) / fastest_paced_rate * (whole / left) *
                                            (whole / left)};
  const Instant now = executor_.now();
  paced_until_ = std::max(paced_until_, now) +
                 std::chrono::duration_cast<Duration>(std::min<std::chrono::duration<double>>(delay, longest_pause));
  return paced_until_ > now + shortest_pause ? paced_until_ : Instant{};
}

bool Compactor::is_checkpoint_due() const {
  return log_.head() - superblock_.checkpoint > std::max(longest_replay, replay_factor * checkpoint_size());
}

std::pair<uint64_t, uint64_t> Compactor::garbage(uint64_t most_live) const {
  uint64_t pinned = 0;
  uint64_t unpinned = 0;
  const uint64_t open = log_.head() / superblock_.segment_size;
  for (const Segment& segment : std::span{contents_.segments}.subspan(1)) {
    if (segment.sequence != open && segment.live <= most_live)
      (is_pinned(segment) ? pinned : unpinned) += garbage_in(segment);
  }
  return {pinned, unpinned};
}

Task<int64_t> Compactor::await_room(uint64_t bytes, bool frees_space) {
  wanted_ = with_waste(bytes);
  paused_until_ = 0;
  start_if_due();
  while ((is_working_ || is_syncing_) && !has_room(bytes)) co_await progress_.wait();
  wanted_ = 0;
  if (log_.error() != 0 || has_room(bytes)) co_return log_.error();
  const uint64_t to_move = superblock_.segment_size + superblock_.segment_size / (frees_space ? 4 : 1);
  co_return log_.room() >= with_waste(bytes) + checkpoint_size() + to_move ? 0 : -ENOSPC;
}

void Compactor::begin_batch(uint64_t bytes) {
  batch_start_ = log_.head();
  promised_ = with_waste(bytes);
  is_idle_ = false;
}

void Compactor::end_batch() {
  batch_start_ = promised_ = 0;
  if (idle_timer_.place == Timer::unset) tidy_when_idle();
  // Sync ever more often as room runs out, so that the first sync that a writer has to wait for is short.
  const uint64_t unsynced = log_.head() - log_.synced();
  if (unsynced > smallest_early_sync && log_.room() < writers_floor() + 4 * unsynced) start_sync();
  start_if_due();
}

void Compactor::start_if_due() {
  if (is_working_ || is_stopping_ || log_.head() < paused_until_ || log_.error() != 0) return;
  if (is_short_of_room() || is_checkpoint_due()) start(work());
}

void Compactor::start(Task<int64_t> task) {
  is_working_ = true;
  std::move(task).then([this](int64_t /*unused*/) {
    is_working_ = false;
    start_if_due();
    progress_.wake_all();
  });
}

Task<int64_t> Compactor::work() {
  // A checkpoint may cost more than a round gains, so the later rounds have to make up for it.
  int64_t deficit = 0;
  for (int failed_rounds = 0; !is_stopping_ && log_.error() == 0 && (is_short_of_room() || is_checkpoint_due());) {
    const int64_t gained = co_await reclaim();
    deficit = std::max<int64_t>(deficit - gained, 0);
    if (gained > 0) {
      if (deficit == 0) failed_rounds = 0;
    } else if (!emptied_.empty()) {
      co_await progress_.wait();
    } else if (++failed_rounds == most_failed_rounds) {
      paused_until_ = log_.head() + superblock_.segment_size;
      break;
    } else {
      // A reader may still hold a segment that is now empty, so wait before the next round.
      co_await next_.sleep_until(executor_.now() + 1ms);
    }
  }
  co_return 0;
}

/// One round. Returns a positive number if the round will free more bytes than it wrote.
Task<int64_t> Compactor::reclaim() {
  const auto [pinned, unpinned] = garbage(UINT64_MAX);
  const bool frees_much = pinned > contents_.entry_bytes + unpinned + superblock_.segment_size / 8;
  int64_t cost = 0;
  if ((cursor_.start != 0 || is_checkpoint_due() || frees_much) &&
      log_.room() + cursor_.bytes >= promised_ + checkpoint_size()) {
    const int64_t error = co_await checkpoint();
    if (error < 0) co_return error;
    cost = static_cast<int64_t>(contents_.entry_bytes);
  }
  const int64_t gained = co_await compact(is_short_of_room() ? UINT64_MAX : 0);
  co_return gained - cost;
}

/// Empties a few segments of at most `most_live` bytes. Returns the bytes that this will gain, or a negated errno.
Task<int64_t> Compactor::compact(uint64_t most_live) {
  const std::vector<uint32_t> victims = choose_victims(most_live);
  auto gained = -static_cast<int64_t>(mover_.claimed);
  const auto note_if_empty = [&](uint32_t victim) {
    Segment& segment = contents_.segments[victim];
    if (segment.live > 0) return false;
    segment.is_emptied = true;
    emptied_.push_back(victim);
    gained += static_cast<int64_t>(superblock_.segment_size);
    return true;
  };
  std::vector<uint32_t> left;
  int64_t error = 0;
  for (size_t index = 0; error == 0 && index < victims.size(); ++index) {
    error = co_await mover_.move_by_records(victims[index]);
    if (!note_if_empty(victims[index])) left.push_back(victims[index]);
  }
  if (error == 0 && !left.empty()) error = co_await mover_.move_by_index(left);
  std::ranges::for_each(left, note_if_empty);
  mover_.claimed = 0;
  if (!emptied_.empty()) start_sync();
  co_return error < 0 ? error : gained;
}

/// The segments with the least live data, as many as the log has room to move.
std::vector<uint32_t> Compactor::choose_victims(uint64_t most_live) {
  const std::vector<Segment>& segments = contents_.segments;
  std::vector<uint32_t> victims;
  for (uint32_t index = 1; index < segments.size(); ++index) {
    const Segment& segment = segments[index];
    const bool is_only_read = segment.live == 0 && segment.readers > 0;
    if (!is_pinned(segment) && garbage_in(segment) > 0 && segment.live <= most_live && !is_only_read)
      victims.push_back(index);
  }
  std::ranges::sort(victims, {}, [&](uint32_t index) { return segments[index].live; });
  const uint64_t budget = log_.room() - std::min(log_.room(), promised_ + 2 * block_size);
  const uint64_t enough = std::max(round_size(), wanted_);
  uint64_t& claimed = mover_.claimed;
  size_t count = 0;
  for (uint64_t gain = 0; count < victims.size(); gain += garbage_in(segments[victims[count++]])) {
    const uint64_t live = segments[victims[count]].live;
    const uint64_t cost = live + live / 12;
    if (live > 0 && (claimed + cost > budget || gain >= enough || claimed >= 2 * std::max(largest_round, enough)))
      break;
    claimed += cost;
  }
  victims.resize(count);
  return victims;
}

void Compactor::start_sync() {
  if (std::exchange(is_syncing_, true)) return;
  sync_and_free().then([this](int64_t /*unused*/) {
    is_syncing_ = false;
    start_if_due();
    progress_.wake_all();
  });
}

/// The records that replace a segment's pieces must be durable before the segment is freed. Moves go on meanwhile.
Task<int64_t> Compactor::sync_and_free() {
  for (;;) {
    const size_t count = emptied_.size();
    const int64_t error = co_await log_.sync();
    for (const uint32_t index : std::span{emptied_}.first(count)) {
      contents_.segments[index].is_emptied = false;
      if (error == 0 && contents_.segments[index].readers == 0) log_.free_segment(index, true);
    }
    emptied_.erase(emptied_.begin(), emptied_.begin() + static_cast<ptrdiff_t>(count));
    if (emptied_.empty()) co_return 0;
    progress_.wake_all();
  }
}

void Compactor::tidy_when_idle() {
  if (!can_discard_ || is_stopping_) return;
  is_idle_ = batch_start_ == 0;
  executor_.set(idle_timer_, executor_.now() + idle_after);
}

void Compactor::on_idle_timer() {
  if (!is_idle_ || is_working_ || is_syncing_) return tidy_when_idle();
  start(tidy(superblock_.segment_size / 2, kept_when_idle));
}

/// Frees the segments with at most `most_live` bytes, and discards the free segments. It ends early if a writer comes.
Task<int64_t> Compactor::tidy(uint64_t most_live, size_t kept_segments) {
  const bool is_last = is_stopping_;
  const auto goes_on = [&] {
    return can_discard_ && log_.error() == 0 && is_idle_ && wanted_ == 0 && is_stopping_ == is_last;
  };
  const auto [pinned, unpinned] = garbage(most_live);
  const bool needs_checkpoint = pinned > 2 * (checkpoint_size() + superblock_.segment_size);
  if (!goes_on() || (!needs_checkpoint && unpinned == 0 && log_.written_free_segments() <= kept_segments)) co_return 0;
  int64_t error = co_await log_.probe_discards();
  can_discard_ = error == 0;
  if (goes_on() && needs_checkpoint) co_await renew_checkpoint();
  for (uint64_t moved = 0; goes_on() && (!is_last || moved < most_moved_at_stop);) {
    const uint64_t head = log_.head();
    const int64_t gained = co_await compact(most_live);
    while (is_syncing_) co_await progress_.wait();
    if (gained <= 0) break;
    moved += log_.head() - head;
  }
  while (goes_on() && log_.written_free_segments() > kept_segments) {
    error = co_await log_.discard_some(kept_segments);
    can_discard_ = error == 0;
  }
  co_return 0;
}

/// Writes continue meanwhile. Each entry is current at its position in the log, so recovery applies it like any other.
Task<int64_t> Compactor::checkpoint() {
  uint16_t flags = Head::in_checkpoint | (cursor_.start == 0 ? Head::begins_checkpoint : 0);
  if (cursor_.start == 0) cursor_ = {batch_start_ != 0 ? batch_start_ : log_.head(), log_.epoch()};
  std::string& from = cursor_.key;
  size_t& piece = cursor_.piece;
  for (bool has_more = true; has_more;) {
    const int64_t error = co_await log_.make_room(0, kv::longest_key);
    if (error < 0) co_return error;
    has_more = false;
    bool is_first = true;
    contents_.index.visit_from(from, [&](Item& item) {
      if (!std::exchange(is_first, false) || item.key() != from) piece = 0;
      for (; piece < contents_.piece_count(item.size); ++piece) {
        has_more = !log_.has_room(0, item.key_size);
        if (has_more) {
          from = item.key();
          return false;
        }
        log_.add_entry(contents_.entry_of(item, piece), item.key());
      }
      return true;
    });
    log_.close(std::exchange(flags, Head::in_checkpoint));
  }
  int64_t error = co_await log_.sync_to(log_.head());
  if (error < 0) co_return error;
  Superblock changed = superblock_;
  changed.checkpoint = cursor_.start;
  changed.epoch = std::exchange(cursor_, {}).epoch;
  changed.synced = log_.synced();
  error = co_await write_superblocks(next_, changed);
  if (error < 0) log_.fail(error);
  if (error == 0) superblock_ = changed;
  co_return error;
}

Task<int64_t> Compactor::renew_checkpoint() {
  if (log_.room() < 2 * checkpoint_size() + superblock_.segment_size) co_return 0;
  cursor_ = {};
  co_return co_await checkpoint();
}

Task<int64_t> Compactor::stop() {
  is_stopping_ = true;
  executor_.clear(idle_timer_);
  while (is_working_ || is_syncing_) co_await progress_.wait();
  is_idle_ = true;
  co_await tidy(superblock_.segment_size / 4, 0);
  const bool is_worth_it = log_.head() - superblock_.checkpoint > 3 * checkpoint_size() + (16_MiB).count;
  if (is_worth_it) co_await renew_checkpoint();
  const int64_t error = co_await log_.sync_to(log_.head());
  if (error < 0) co_return error;
  superblock_.synced = log_.synced();
  co_return co_await write_superblocks(next_, superblock_);
}

}  // namespace weir::labkvs
