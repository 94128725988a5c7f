#include "mover.hpp"

#include <algorithm>

#include "recovery.hpp"

namespace weir::labkvs {
namespace {

constexpr size_t keys_per_scan_step = 16384;

}  // namespace

Task<int64_t> Mover::load(uint64_t place) {
  if (!stretch_) stretch_.emplace(superblock_.stretch());
  return read_exactly(Next{executor_}, round_down(place, superblock_.stretch()), stretch_->bytes());
}

Task<int64_t> Mover::move_by_records(uint32_t segment) {
  const uint64_t end = (segment + uint64_t{1}) * superblock_.segment_size;
  for (uint64_t start = end - superblock_.segment_size; start < end && contents_.segments[segment].live > 0;
       start += superblock_.stretch()) {
    int64_t error = co_await load(start);
    if (error < 0) co_return error;
    const std::vector<Move> moves = moves_in_records(start);
    const std::string_view keys{reinterpret_cast<const char*>(stretch_->bytes().data()), superblock_.stretch()};
    error = co_await carry_out(moves, keys);
    if (error < 0) co_return error;
  }
  co_return 0;
}

/// A stale or damaged entry does no harm, since a piece is moved only if the index has it in that very place.
std::vector<Mover::Move> Mover::moves_in_records(uint64_t start) const {
  const std::span<const std::byte> bytes = stretch_->bytes();
  std::vector<Move> moves;
  for (std::span rest = bytes;;) {
    const std::optional<FoundHead> head = read_head(rest, superblock_.store_id);
    if (!head || head->size() > rest.size()) return moves;
    const size_t directory_size = (head->flags & Head::in_checkpoint) == 0 ? head->directory_size : 0;
    for_each_entry(
        rest.subspan(sizeof(Head) + head->body_size, directory_size), [&](const Entry& entry, std::string_view key) {
          const auto key_offset = static_cast<size_t>(key.data() - reinterpret_cast<const char*>(bytes.data()));
          if (entry.place - start < bytes.size())
            moves.push_back({entry.place, key_offset, entry.key_size, entry.piece});
          return true;
        });
    rest = rest.subspan(head->size());
  }
}

Task<int64_t> Mover::move_by_index(std::span<const uint32_t> segments) {
  std::vector<bool> is_wanted(contents_.segments.size());
  for (const uint32_t segment : segments) is_wanted[segment] = true;
  std::vector<Move> moves;
  std::string keys;
  // In this order, since a value may pass from the present contents to a snapshot meanwhile.
  co_await scan(contents_, is_wanted, moves, keys);
  const std::vector<std::shared_ptr<Contents>> saved = contents_.saved;
  for (const std::shared_ptr<Contents>& holder : saved) co_await scan(*holder, is_wanted, moves, keys);
  std::ranges::sort(moves, {}, &Move::place);

  const uint64_t stretch = superblock_.stretch();
  for (std::span<const Move> rest = moves; !rest.empty();) {
    size_t count = 1;
    while (count < rest.size() && rest[count].place / stretch == rest[0].place / stretch) ++count;
    int64_t error = co_await load(rest[0].place);
    if (error == 0) error = co_await carry_out(rest.first(count), keys);
    if (error < 0) co_return error;
    rest = rest.subspan(count);
  }
  co_return 0;
}

Task<int64_t> Mover::scan(const Contents& holder, const std::vector<bool>& is_wanted, std::vector<Move>& moves,
                          std::string& keys) {
  std::string from;
  for (bool has_more = true; has_more;) {
    has_more = false;
    size_t seen = 0;
    holder.index.visit_from(from, [&](Item& item) {
      if (++seen > keys_per_scan_step) {
        from = item.key();
        has_more = true;
        return false;
      }
      const size_t earlier = moves.size();
      for (uint16_t piece = 0; const Piece& its : holder.pieces_of(item)) {
        if (is_wanted[its.place / superblock_.segment_size])
          moves.push_back({its.place, keys.size(), item.key_size, piece});
        ++piece;
      }
      if (moves.size() > earlier) keys += item.key();
      return true;
    });
    if (has_more) co_await Next{executor_}.sleep_until(executor_.now() + 20us);
  }
  co_return 0;
}

Task<int64_t> Mover::carry_out(std::span<const Move> moves, std::string_view keys) {
  int64_t error = 0;
  while (error == 0 && !moves.empty()) {
    const std::string_view key = keys.substr(moves[0].key_offset, moves[0].key_size);
    const auto move_for = [&](const std::shared_ptr<Contents>& holder) { return move(*holder, moves[0], key); };
    if (move(contents_, moves[0], key) && std::ranges::all_of(contents_.saved, move_for)) {
      moves = moves.subspan(1);
    } else {
      log_.close();
      error = co_await log_.make_room(refused_size_, key.size());
    }
  }
  log_.close();
  co_return error;
}

bool Mover::move(Contents& holder, const Move& move, std::string_view key) {
  Item* item = holder.index.find(key);
  if (item == nullptr || move.piece >= holder.piece_count(item->size) ||
      holder.pieces_of(*item)[move.piece].place != move.place) {
    return true;
  }
  const std::span piece =
      stretch_->bytes().subspan(move.place % superblock_.stretch(), holder.size_of_piece(item->size, move.piece));
  if (!log_.has_room(piece.size(), key.size())) {
    refused_size_ = piece.size();
    return false;
  }
  Entry entry = holder.entry_of(*item, move.piece);
  const uint64_t expected = entry.checksum;
  log_.add_piece(entry, piece);
  if (entry.checksum != expected) entry.place = lost_place;
  // A snapshot's piece gets no entry, or recovery would take it for the key's value.
  if (&holder == &contents_) log_.add_entry(entry, key);
  holder.move(*item, entry);
  claimed -= std::min<uint64_t>(claimed, piece.size() + sizeof entry + key.size());
  return true;
}

}  // namespace weir::labkvs
