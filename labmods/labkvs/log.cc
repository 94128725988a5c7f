#include "log.hpp"

#include <algorithm>
#include <cstring>
#include <weir/device.hpp>

namespace weir::labkvs {
namespace {

/// Less data than this is not written until more arrives, or until the store is idle.
constexpr uint64_t worthwhile_write = (512_KiB).count;
constexpr uint64_t many_syncs = 8;
/// A file system holds up writes to the image while it punches a hole.
constexpr uint64_t largest_discard = (16_MiB).count;

}  // namespace

/// Loops, because a full file system first accepts part of a write, and returns its error only for the remainder.
Task<int64_t> write_exactly(Next next, uint64_t place, std::span<std::byte> blocks) {
  for (size_t done = 0; done < blocks.size();) {
    const int64_t moved = co_await next.write(place + done, blocks.subspan(done));
    if (moved <= 0) co_return moved < 0 ? moved : -EIO;
    done += static_cast<size_t>(moved);
  }
  co_return 0;
}

Task<int64_t> Log::resume(End found) {
  const uint64_t end = found.position;
  const uint64_t stretch = superblock_.stretch();
  head_ = ring_start_ = written_ = end;
  synced_ = found.synced;
  stretch_end_ = round_up(end, stretch);
  segment_ = found.segment;
  epoch_ = found.highest_epoch + 1;

  Tail::Header& header = tail_.header();
  header.head = 0;
  header.written = end;
  header.version = Tail::own_version;
  header.epoch = epoch_;
  header.head = end;
  tail_.place_of_stretch(end) =
      segment_ * superblock_.segment_size + round_down(end % superblock_.segment_size, stretch);
  std::memcpy(tail_.at(round_down(end, block_size)), found.block.data(), end % block_size);

  // Make the new epoch durable before writing anything else in that epoch.
  const int64_t marked = co_await mark();
  if (marked < 0) co_return marked;
  co_return co_await sync_to(head_);
}

Task<int64_t> Log::quiesce(Instant now) {
  while (is_writing_back_ && error_ != 0) co_await progress_.wait();
  // Yield once: the caller may have been resumed from inside `write_back`, which must return first.
  co_await next_.sleep_until(now);
  co_return error_;
}

Task<int64_t> Log::make_room(size_t piece_size, size_t key_size) {
  const uint64_t stretch = superblock_.stretch();
  const uint64_t segment_size = superblock_.segment_size;
  const uint64_t ring_size = stretch * Tail::stretch_count;
  while (error_ == 0 && !has_room(piece_size, key_size)) {
    pad_to(stretch_end_);
    if (head_ + stretch > written_ + ring_size) {
      start_write_back();
      co_await progress_.wait();
      continue;
    }
    if (head_ % segment_size == 0) {
      is_reused_ = !free_.empty();
      std::vector<uint32_t>& unused = is_reused_ ? free_ : holes_;
      if (unused.empty()) co_return -ENOSPC;
      segment_ = unused.back();
      unused.pop_back();
      segments_[segment_] = {.sequence = head_ / segment_size};
    }
    tail_.place_of_stretch(head_) = segment_ * segment_size + head_ % segment_size;
    stretch_end_ = head_ + stretch;
    if (stretch_end_ > ring_start_ + ring_size) ring_start_ = stretch_end_ - ring_size;
  }
  co_return error_;
}

void Log::add_piece(Entry& entry, std::span<const std::byte> piece) {
  const uint64_t position = head_ + sizeof(Head) + body_size_;
  // Checksum the copy, since a client may still be changing the original.
  // Not ranges::copy, which libstdc++ 12 compiles to a byte-by-byte loop when the source is const.
  std::copy_n(piece.data(), piece.size(), tail_.at(position));
  entry.checksum = checksum_of({tail_.at(position), piece.size()});
  entry.place = tail_.place_of(position);
  body_size_ += piece.size();
}

void Log::add_entry(Entry entry, std::string_view key) {
  entry.key_size = static_cast<uint16_t>(key.size());
  std::memcpy(&directory_[directory_size_], &entry, sizeof entry);
  std::memcpy(&directory_[directory_size_ + sizeof entry], key.data(), key.size());
  directory_size_ += sizeof entry + key.size();
}

bool Log::close(uint16_t flags) {
  if (directory_size_ == 0 && body_size_ == 0) return false;
  seal(flags);
  entries_end_ = head_;
  if (head_ - written_ >= std::min(worthwhile_write, superblock_.stretch())) start_write_back();
  return true;
}

void Log::seal(uint16_t flags) {
  const std::span directory{directory_.data(), directory_size_};
  Head head{.position = head_,
            .synced = synced_,
            .directory_checksum = checksum_of(directory),
            .epoch = epoch_,
            .body_size = static_cast<uint32_t>(body_size_),
            .directory_size = static_cast<uint32_t>(directory_size_),
            .flags = flags};
  head.checksum = head.own_checksum(superblock_.store_id);
  std::memcpy(tail_.at(head_), &head, sizeof head);
  std::copy_n(directory.data(), directory.size(), tail_.at(head_) + sizeof head + body_size_);
  head_ = position_after(head_ + head.size(), superblock_.stretch());
  body_size_ = directory_size_ = 0;
  marked_ = synced_;
  tail_.header().head.store(head_, std::memory_order_release);
}

void Log::pad_to(uint64_t end) {
  if (end == head_) return;
  body_size_ = end - head_ - sizeof(Head);
  seal(0);
}

void Log::pad_to_block() {
  if (head_ % block_size != 0) pad_to(round_up(head_ + sizeof(Head), block_size));
}

Task<int64_t> Log::mark() {
  if (marked_ >= std::min(synced_, entries_end_) && entries_end_ != 0) co_return 0;
  int64_t error = error_;
  if (head_ == stretch_end_) error = co_await make_room(0, 0);
  if (error == 0) seal(0);
  co_return error;
}

void Log::start_write_back() {
  if (!std::exchange(is_writing_back_, true)) write_back().then([](int64_t /*unused*/) {});
}

/// Keeps only one write in flight, since the next write may begin with the last block of this write.
Task<int64_t> Log::write_back() {
  const uint64_t stretch = superblock_.stretch();
  while (error_ == 0 && written_ < head_) {
    const bool is_wanted = wanted_written_ > written_;
    const uint64_t from = round_down(written_, block_size);
    const uint64_t stretch_end = round_down(from, stretch) + stretch;
    const uint64_t to = std::min(is_wanted ? head_ : round_down(head_, block_size), stretch_end);
    if (!is_wanted && to < stretch_end && to < written_ + worthwhile_write) break;
    const bool fills = to_fill_ == stretch_end && std::exchange(filled_, stretch_end) != stretch_end;
    const std::span blocks{tail_.at(from), (fills ? stretch_end : round_up(to, block_size)) - from};
    const int64_t error = co_await write_exactly(next_, tail_.place_of(from), blocks);
    if (error < 0) {
      fail(error);
      break;
    }
    tail_.header().written.store(written_ = to, std::memory_order_release);
    progress_.wake_all();
  }
  is_writing_back_ = false;
  if (error_ != 0) progress_.wake_all();
  co_return error_;
}

Task<int64_t> Log::write_out() {
  const uint64_t end = wanted_written_ = head_;
  start_write_back();
  while (error_ == 0 && written_ < end) co_await progress_.wait();
  co_return error_;
}

Task<int64_t> Log::sync_to(uint64_t position) {
  while (error_ == 0 && synced_ < position) {
    if (std::exchange(is_syncing_, true)) {
      co_await progress_.wait();
      continue;
    }
    // In a sparse image, each sync of new blocks also commits their allocation. So after many small syncs, write the
    // rest of the stretch too, which allocates all of it at once.
    small_syncs_ = head_ - synced_ < superblock_.stretch() / 8 ? small_syncs_ + 1 : 0;
    if (small_syncs_ > many_syncs && !is_reused_) to_fill_ = stretch_end_;
    pad_to_block();
    const uint64_t end = head_;
    int64_t result = co_await write_out();
    if (result == 0) result = co_await next_.sync();
    if (result < 0 && error_ == 0) {
      error_ = result;
      has_sync_failed_ = true;
      if (on_failure) on_failure();
    }
    if (result >= 0) synced_ = end;
    is_syncing_ = false;
    progress_.wake_all();
  }
  co_return synced_ < position ? error_ : 0;
}

void Log::fail(int64_t error) {
  if (error_ == 0) {
    error_ = error;
    if (on_failure) on_failure();
  }
  progress_.wake_all();
}

/// Writes whole stretches, so that a sparse image also has blocks allocated for what recovery appends.
Task<int64_t> Log::write_again() {
  if (is_writing_back_ || is_syncing_ || !can_write_again()) co_return -EBUSY;
  const uint64_t stretch = superblock_.stretch();
  for (uint64_t from = round_down(first_doubtful(), block_size); from < head_;
       from = round_down(from, stretch) + stretch) {
    const std::span blocks{tail_.at(from), round_down(from, stretch) + stretch - from};
    const int64_t error = co_await write_exactly(next_, tail_.place_of(from), blocks);
    if (error < 0) co_return error;
  }
  const int64_t result = co_await next_.sync();
  has_sync_failed_ = has_sync_failed_ || result < 0;
  co_return result;
}

void Log::free_segment(uint32_t segment, bool is_written) {
  segments_[segment] = {.is_free = true};
  (is_written ? free_ : holes_).push_back(segment);
}

/// The segments are in neither list meanwhile, so the log cannot go on in one of them.
Task<int64_t> Log::discard_some(size_t kept) {
  if (free_.size() <= kept) co_return 0;
  const std::span all = std::span{free_}.first(free_.size() - kept);
  if (!std::ranges::is_sorted(all)) std::ranges::sort(all);
  const uint32_t first = all.front();
  uint32_t count = 1;
  while (count < all.size() && all[count] == first + count && count * superblock_.segment_size < largest_discard)
    ++count;
  free_.erase(free_.begin(), free_.begin() + count);
  const int64_t error = co_await discard(first, count);
  while (count > 0) free_segment(first + --count, error < 0);
  co_return error;
}

Task<int64_t> Log::discard(uint32_t first, size_t count) {
  const Request request{.kind = Kind::block,
                        .op = Op::discard,
                        .size = {count * superblock_.segment_size},
                        .offset = first * superblock_.segment_size,
                        .flags = only_if_sparse};
  const int64_t result = co_await next_.send(request);
  co_return std::min<int64_t>(result, 0);
}

uint64_t Log::room() const {
  return (free_.size() + holes_.size()) * superblock_.segment_size + round_up(head_, superblock_.segment_size) - head_;
}

}  // namespace weir::labkvs
