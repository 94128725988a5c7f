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
constexpr uint64_t most_moved_at_once = (256_MiB).count;
constexpr int most_failed_rounds = 3;
constexpr size_t keys_per_scan_step = 16384;

}  // namespace

uint64_t Compactor::capacity() const {
  return (superblock_.segment_count - reserved_segments) * (superblock_.segment_size / 100 * 89);
}

/// The room that writers must leave free. It exceeds the minimum, so that each scan of the index frees many segments.
uint64_t Compactor::writers_floor() const {
  return checkpoint_size() + claimed_ + 2 * superblock_.segment_size + std::min(superblock_.size() / 32, spare() / 4);
}

/// A lower bound on the bytes that emptying the segment would gain.
uint64_t Compactor::garbage_in(const Segment& segment) const {
  const uint64_t cost = segment.live + segment.live / 12;
  return segment.is_free ? 0 : superblock_.segment_size - std::min(cost, superblock_.segment_size);
}

bool Compactor::is_pinned(const Segment& segment) const {
  return segment.sequence >= superblock_.checkpoint / superblock_.segment_size;
}

bool Compactor::is_short_of_room() const {
  const uint64_t headroom = std::min(superblock_.size() / 16, spare() / 4);
  return log_.room() < writers_floor() + std::max(wanted_, headroom);
}

bool Compactor::is_checkpoint_due() const {
  return log_.head() - superblock_.checkpoint > std::max(longest_replay, replay_factor * checkpoint_size());
}

bool Compactor::would_checkpoint_free_much() const {
  uint64_t pinned = 0;
  uint64_t unpinned = 0;
  for (const Segment& segment : std::span{contents_.segments}.subspan(1)) {
    if (segment.sequence == log_.head() / superblock_.segment_size) continue;
    (is_pinned(segment) ? pinned : unpinned) += garbage_in(segment);
  }
  return pinned > contents_.entry_bytes + unpinned + superblock_.segment_size / 8;
}

Task<int64_t> Compactor::await_room(uint64_t bytes, bool frees_space) {
  wanted_ = with_waste(bytes);
  paused_until_ = 0;
  start_if_due();
  while (is_working_ && !has_room(bytes)) co_await progress_.wait();
  wanted_ = 0;
  if (log_.error() != 0 || has_room(bytes)) co_return log_.error();
  const uint64_t to_move = superblock_.segment_size + superblock_.segment_size / (frees_space ? 4 : 1);
  co_return log_.room() >= with_waste(bytes) + checkpoint_size() + to_move ? 0 : -ENOSPC;
}

void Compactor::begin_batch(uint64_t bytes) {
  batch_start_ = log_.head();
  promised_ = with_waste(bytes);
}

void Compactor::end_batch() {
  batch_start_ = promised_ = 0;
  start_if_due();
}

void Compactor::start_if_due() {
  if (is_working_ || is_stopping_ || log_.head() < paused_until_ || log_.error() != 0) return;
  if (!is_short_of_room() && !is_checkpoint_due()) return;
  is_working_ = true;
  work().then([this](int64_t /*unused*/) {
    is_working_ = false;
    progress_.wake_all();
  });
}

Task<int64_t> Compactor::work() {
  for (int failed_rounds = 0; !is_stopping_ && log_.error() == 0 && (is_short_of_room() || is_checkpoint_due());) {
    const int64_t gained = co_await reclaim();
    failed_rounds = gained > 0 ? 0 : failed_rounds + 1;
    if (failed_rounds == most_failed_rounds) {
      paused_until_ = log_.head() + superblock_.segment_size;
      break;
    }
    progress_.wake_all();
    // A reader may still hold a segment that is now empty, so wait before the next round.
    if (failed_rounds > 0) co_await next_.sleep_until(executor_.now() + 1ms);
  }
  co_return 0;
}

/// One round of compaction. Returns a positive number if the round freed more bytes than it wrote.
Task<int64_t> Compactor::reclaim() {
  int64_t gained = 0;
  const bool is_wanted = cursor_.start != 0 || is_checkpoint_due() || would_checkpoint_free_much();
  if (is_wanted && log_.room() + cursor_.bytes >= promised_ + checkpoint_size()) {
    const int64_t error = co_await checkpoint();
    if (error < 0) co_return error;
    gained -= static_cast<int64_t>(contents_.entry_bytes);
  }
  std::vector<uint32_t> victims = choose_victims();
  gained -= static_cast<int64_t>(claimed_);
  int64_t error = co_await empty(victims);
  claimed_ = 0;
  std::erase_if(victims, [this](uint32_t victim) { return contents_.segments[victim].live > 0; });
  if (victims.empty()) co_return std::min<int64_t>(error, 0);
  // The records that replace the victims' pieces must be durable before the victims are freed.
  error = co_await log_.sync();
  if (error < 0) co_return error;
  for (const uint32_t victim : victims) {
    if (contents_.segments[victim].readers > 0) continue;
    log_.free_segment(victim);
    gained += static_cast<int64_t>(superblock_.segment_size);
  }
  co_return gained;
}

/// The segments with the least live data, as many as the log has room to move.
std::vector<uint32_t> Compactor::choose_victims() {
  const std::vector<Segment>& segments = contents_.segments;
  std::vector<uint32_t> victims;
  for (uint32_t index = 1; index < segments.size(); ++index) {
    if (!is_pinned(segments[index]) && garbage_in(segments[index]) > 0) victims.push_back(index);
  }
  std::ranges::sort(victims, {}, [&](uint32_t index) { return segments[index].live; });
  const uint64_t kept = promised_ + 2 * block_size;
  const uint64_t budget = is_short_of_room() ? log_.room() - std::min(log_.room(), kept) : 0;
  const uint64_t enough = std::max(superblock_.size() / 16, wanted_);
  size_t count = 0;
  for (uint64_t gain = 0; count < victims.size(); gain += garbage_in(segments[victims[count++]])) {
    const uint64_t live = segments[victims[count]].live;
    const uint64_t cost = live + live / 12;
    if (live > 0 && (claimed_ + cost > budget || gain >= enough || claimed_ >= most_moved_at_once)) break;
    claimed_ += cost;
  }
  victims.resize(count);
  return victims;
}

/// Finds the live pieces through the index, so a damaged record does not prevent its segment from being emptied.
Task<int64_t> Compactor::empty(const std::vector<uint32_t>& victims) {
  if (claimed_ == 0) co_return 0;
  std::vector<bool> is_victim(contents_.segments.size());
  for (const uint32_t victim : victims) is_victim[victim] = true;
  std::vector<Move> moves;
  std::string keys;
  std::string from;
  for (bool has_more = true; has_more;) {
    has_more = false;
    size_t seen = 0;
    contents_.index.visit_from(from, [&](Item& item) {
      if (++seen > keys_per_scan_step) {
        from = item.key();
        has_more = true;
        return false;
      }
      const size_t earlier = moves.size();
      for (uint16_t piece = 0; const Piece& its : contents_.pieces_of(item)) {
        if (is_victim[its.place / superblock_.segment_size]) {
          moves.push_back({its.place, static_cast<uint32_t>(keys.size()), item.key_size, piece});
        }
        ++piece;
      }
      if (moves.size() > earlier) keys += item.key();
      return true;
    });
    if (has_more) co_await next_.sleep_until(executor_.now() + 20us);
  }
  std::ranges::sort(moves, {}, &Move::place);

  const uint64_t stretch = superblock_.stretch();
  const Blocks blocks{stretch};
  for (std::span<const Move> rest = moves; !rest.empty() && !is_stopping_;) {
    size_t count = 1;
    while (count < rest.size() && rest[count].place / stretch == rest[0].place / stretch) ++count;
    const int64_t error = co_await move_stretch(rest.first(count), keys, blocks);
    if (error < 0) co_return error;
    rest = rest.subspan(count);
  }
  co_return 0;
}

Task<int64_t> Compactor::move_stretch(std::span<const Move> moves, const std::string& keys, const Blocks& blocks) {
  const uint64_t start = round_down(moves[0].place, superblock_.stretch());
  int64_t error = co_await read_exactly(next_, start, blocks.bytes());
  for (size_t index = 0; error == 0 && index < moves.size();) {
    const Move& move = moves[index];
    const std::string_view key{&keys[move.key_offset], move.key_size};
    Item* item = contents_.index.find(key);
    if (item == nullptr || move.piece >= contents_.piece_count(item->size) ||
        contents_.pieces_of(*item)[move.piece].place != move.place) {
      ++index;
      continue;
    }
    const auto piece = blocks.bytes().subspan(move.place - start, contents_.size_of_piece(item->size, move.piece));
    if (!log_.has_room(piece.size(), key.size())) {
      log_.close();
      error = co_await log_.make_room(piece.size(), key.size());
      continue;
    }
    Entry entry = contents_.entry_of(*item, move.piece);
    const uint64_t expected = entry.checksum;
    log_.add_piece(entry, piece);
    if (entry.checksum != expected) entry.place = lost_place;
    log_.add_entry(entry, key);
    contents_.apply(entry, key);
    claimed_ -= std::min<uint64_t>(claimed_, piece.size() + sizeof entry + key.size());
    ++index;
  }
  log_.close();
  co_return error;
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
  while (is_working_) co_await progress_.wait();
  const bool is_worth_it = log_.head() - superblock_.checkpoint > 3 * checkpoint_size() + (16_MiB).count;
  if (is_worth_it) co_await renew_checkpoint();
  const int64_t error = co_await log_.sync_to(log_.head());
  if (error < 0) co_return error;
  superblock_.synced = log_.synced();
  co_return co_await write_superblocks(next_, superblock_);
}

}  // namespace weir::labkvs
