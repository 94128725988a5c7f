// An unreadable record is damage if a later record says that the log was durable past it. Otherwise it is a torn end.
#include "recovery.hpp"

namespace weir::labkvs {
namespace {

constexpr int parallel_reads = 32;

}  // namespace

Task<int64_t> Replay::find_segments() {
  uint32_t next_segment = 1;
  TaskGroup readers;
  for (int count = 0; count < parallel_reads; ++count) readers.start(read_first_heads(next_segment));
  co_return co_await readers.all_ended();
}

/// After a crash, two segments may claim the same sequence number. The segment with the later epoch wins.
Task<int64_t> Replay::read_first_heads(uint32_t& next_segment) {
  const Blocks block{block_size};
  while (next_segment < superblock_.segment_count) {
    const uint32_t segment = next_segment++;
    const int64_t error = co_await read_exactly(next_, segment * superblock_.segment_size, block.bytes());
    if (error < 0 && !steps_over_damage_) co_return error;
    const bool is_read = overlay(overlaid_, segment * superblock_.segment_size, block.bytes()) || error == 0;
    const std::optional<FoundHead> head = is_read ? read_head(block.bytes(), superblock_.store_id) : std::nullopt;
    if (!head || head->position % superblock_.segment_size != 0) continue;
    highest_epoch = std::max(highest_epoch, head->epoch);
    contents_.segments[segment].is_written = true;
    const uint64_t sequence = head->position / superblock_.segment_size;
    if (sequence < superblock_.checkpoint / superblock_.segment_size) continue;
    const Claim claim{segment, head->epoch};
    Claim& held = claims_.try_emplace(sequence, claim).first->second;
    if (claim.epoch > held.epoch) held = claim;
  }
  co_return 0;
}

uint64_t Replay::place_of(uint64_t position) const {
  const auto claim = claims_.find(position / superblock_.segment_size);
  if (claim == claims_.end()) return lost_place;
  return claim->second.segment * superblock_.segment_size + position % superblock_.segment_size;
}

/// A stretch whose segment is missing reads as zeroes.
Task<int64_t> Replay::load(uint64_t position, const Blocks& into) {
  const uint64_t place = place_of(round_down(position, superblock_.stretch()));
  int64_t error = 0;
  if (place != lost_place) error = co_await read_exactly(next_, place, into.bytes());
  if (place == lost_place || error < 0) std::ranges::fill(into.bytes(), std::byte{});
  if (place != lost_place) overlay(overlaid_, place, into.bytes());
  co_return steps_over_damage_ ? 0 : error;
}

/// Scans the rest of the log for heads, until a head says that the log was durable past `end`.
Task<int64_t> Replay::look_ahead() {
  const uint64_t stretch = superblock_.stretch();
  const Blocks blocks{stretch};
  next_record_ = 0;
  for (uint64_t position = end + 8;;) {
    const auto claim = claims_.lower_bound(position / superblock_.segment_size);
    if (claim == claims_.end()) co_return 0;
    position = std::max(position, claim->first * superblock_.segment_size);
    const int64_t error = co_await load(position, blocks);
    if (error < 0) co_return error;
    const uint64_t stretch_end = round_down(position, stretch) + stretch;
    for (; position + sizeof(Head) <= stretch_end; position += 8) {
      const std::span bytes = blocks.bytes().subspan(position % stretch);
      if (std::memcmp(&bytes[offsetof(Head, position)], &position, sizeof position) != 0) continue;
      const std::optional<FoundHead> head = read_head(bytes, superblock_.store_id);
      if (!head || head->position != position || head->epoch < epoch) continue;
      highest_epoch = std::max(highest_epoch, head->epoch);
      durable_ = std::max(durable_, head->synced);
      if (next_record_ == 0) next_record_ = position;
      if (durable_ > end) co_return 0;
    }
    position = stretch_end;
  }
}

bool Replay::is_sane(const Entry& entry) const {
  if (entry.key_size == 0 || entry.key_size > kv::longest_key || entry.action > Entry::Action::erase_onward)
    return false;
  if (entry.action != Entry::Action::set_piece) return entry.size <= entry.key_size;
  if (entry.size > 2 * kv::largest_value || entry.piece >= contents_.piece_count(entry.size)) return false;
  const uint64_t stretch = superblock_.stretch();
  // After a merge, the first segment may hold pieces too. The superblocks' own segment had at least 16 pieces' room.
  return entry.place == lost_place ||
         (entry.place >= 16 * superblock_.piece_size() && entry.place < superblock_.size() &&
          entry.place % stretch + contents_.size_of_piece(entry.size, entry.piece) <= stretch);
}

Replay::State Replay::examine(Head& head) {
  const std::span bytes = rest();
  const std::optional<FoundHead> found = read_head(bytes, superblock_.store_id);
  if (!found || found->position != end || found->epoch < epoch || found->size() > bytes.size() ||
      found->directory_size > Head::largest_directory) {
    return State::unreadable;
  }
  head = *found;
  State state = found->was_repaired ? State::repaired : State::whole;
  const std::span directory = bytes.subspan(sizeof head + head.body_size, head.directory_size);
  const auto is_right = [&] { return checksum_of(directory) == head.directory_checksum; };
  if (!is_right()) {
    if (!repair_one_bit(directory, is_right)) return State::unreadable;
    state = State::repaired;
  }

  // Pieces that are known to have been durable are not checked now, but when a request reads them.
  const uint64_t start = end < durable_ || head.body_size == 0 ? UINT64_MAX : place_of(end);
  const bool is_sound = for_each_entry(directory, [&](const Entry& entry, std::string_view /*key*/) {
    if (!is_sane(entry)) return false;
    if (entry.action != Entry::Action::set_piece || entry.place < start || entry.place - start >= head.size())
      return true;
    const auto piece = bytes.subspan(entry.place - start, contents_.size_of_piece(entry.size, entry.piece));
    if (checksum_of(piece) != entry.checksum) state = State::bad_piece;
    return true;
  });
  return is_sound ? state : State::unreadable;
}

void Replay::take(const Head& head) {
  if (epoch != head.epoch) {
    epoch_ends_[std::exchange(epoch, head.epoch)] = end;
    batch_start_ = 0;
  }
  highest_epoch = std::max(highest_epoch, epoch);
  durable_ = std::max(durable_, head.synced);
  std::span<const std::byte> directory = rest().subspan(sizeof head + head.body_size, head.directory_size);
  if ((head.flags & Head::begins_checkpoint) != 0) latest_checkpoint = {batch_start_ != 0 ? batch_start_ : end, epoch};
  if ((head.flags & (Head::continues | Head::is_continuation)) != 0) {
    if ((head.flags & Head::is_continuation) == 0) {
      batch_.clear();
      batch_start_ = end;
    }
    if (batch_start_ == 0) return;
    batch_.insert(batch_.end(), directory.begin(), directory.end());
    if ((head.flags & Head::continues) != 0) return;
    batch_start_ = 0;
    directory = batch_;
  }
  for_each_entry(directory, [&](const Entry& entry, std::string_view key) {
    contents_.apply(entry, key);
    if ((head.flags & Head::in_checkpoint) == 0) return true;
    latest_checkpoint.bytes += sizeof entry + key.size();
    latest_checkpoint.key = key;
    latest_checkpoint.piece = entry.piece;
    return true;
  });
}

Task<Result<>> Replay::run() {
  const uint64_t stretch = superblock_.stretch();
  end = superblock_.checkpoint;
  epoch = highest_epoch = static_cast<uint32_t>(superblock_.epoch);
  durable_ = superblock_.synced;
  int64_t error = co_await find_segments();
  for (uint64_t loaded = 0; error == 0;) {
    if (loaded != end / stretch) {
      loaded = end / stretch;
      error = co_await load(end, stretch_);
      continue;
    }
    Head head;
    const State state = examine(head);
    if (state != State::whole && (durable_ <= end || state == State::unreadable)) error = co_await look_ahead();
    const bool was_durable = end < durable_;
    if (error < 0 || (state >= State::bad_piece && !was_durable)) break;
    if (state != State::unreadable) {
      if (state == State::repaired && was_durable) ++repaired_bits;
      take(head);
      end = position_after(end + head.size(), stretch);
      continue;
    }
    if (!steps_over_damage_) {
      const std::string where = place_of(end) == lost_place
                                    ? "a segment of its log is missing"
                                    : fmt::format("its log cannot be read at byte {}", place_of(end));
      co_return fail(fmt::format("the store is damaged: {}; `weir fsck --export` saves what it still holds", where));
    }
    ++lost_stretches;
    batch_start_ = 0;
    if (next_record_ == 0) break;
    end = next_record_;
  }
  if (error < 0) co_return device_failure("read its log", error);

  for (const auto& [sequence, claim] : claims_) {
    if (sequence * superblock_.segment_size < end) contents_.segments[claim.segment].sequence = sequence;
  }
  if (end % superblock_.segment_size != 0 && place_of(end) == lost_place && !steps_over_damage_) {
    co_return fail("the store is damaged: the last segment of its log is missing");
  }
  co_return Result<>{};
}

bool Replay::has_record(uint64_t its_epoch, uint64_t position) const {
  const auto earlier = epoch_ends_.find(its_epoch);
  return its_epoch == epoch ? position < end : earlier != epoch_ends_.end() && position < earlier->second;
}

Log::End Replay::log_end() const {
  return {end, std::min(durable_, end), static_cast<uint32_t>(place_of(end) / superblock_.segment_size),
          stretch_.bytes().subspan(round_down(end % superblock_.stretch(), block_size), block_size), highest_epoch};
}

}  // namespace weir::labkvs
