// Appends the live pieces of a segment to the log again, so that the segment can be freed.
#pragma once

#include "contents.hpp"

namespace weir::labkvs {

/// Each function returns 0 or a negated errno. Only one may run at a time.
class Mover {
 public:
  Mover(Executor& executor, const Superblock& superblock, Contents& contents, Log& log)
      : executor_{executor}, superblock_{superblock}, contents_{contents}, log_{log} {}

  /// Finds the pieces through the segment's own records. It misses those of a damaged record, those that were moved for
  /// a snapshot, and some that were written before segments were merged.
  Task<int64_t> move_by_records(uint32_t segment);
  /// Finds every piece, by a scan of all keys.
  Task<int64_t> move_by_index(std::span<const uint32_t> segments);

  /// The room that is reserved for the moves to come. Each move lowers it.
  uint64_t claimed = 0;

 private:
  struct Move {
    uint64_t place;
    size_t key_offset;
    uint16_t key_size;
    uint16_t piece;
  };

  Task<int64_t> load(uint64_t place);
  [[nodiscard]] std::vector<Move> moves_in_records(uint64_t start) const;
  Task<int64_t> scan(const Contents& holder, const std::vector<bool>& is_wanted, std::vector<Move>& moves,
                     std::string& keys);
  /// The pieces lie in the stretch that is loaded.
  Task<int64_t> carry_out(std::span<const Move> moves, std::string_view keys);
  /// Returns false, and does nothing, if the open record has no room for the piece.
  bool move(Contents& holder, const Move& move, std::string_view key);

  Executor& executor_;
  const Superblock& superblock_;
  Contents& contents_;
  Log& log_;
  std::optional<Blocks> stretch_;
  /// The size of the piece that `move` had no room for.
  size_t refused_size_ = 0;
};

}  // namespace weir::labkvs
