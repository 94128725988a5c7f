// A store's background work: writes checkpoints to bound recovery time, and compacts segments to free space.
#pragma once

#include "contents.hpp"

namespace weir::labkvs {

/// Recovery needs the segments from the checkpoint on. An older segment can be freed once its live pieces have been
/// appended again and synced.
class Compactor {
 public:
  Compactor(Executor& executor, Superblock& superblock, Contents& contents, Log& log, CheckpointCursor latest)
      : executor_{executor},
        next_{executor},
        superblock_{superblock},
        contents_{contents},
        log_{log},
        cursor_{latest.start > superblock.checkpoint ? std::move(latest) : CheckpointCursor{}} {}

  /// The most that values and keys may take. An entry counts three times: once with its piece, and in two checkpoints.
  [[nodiscard]] uint64_t capacity() const;
  [[nodiscard]] uint64_t used() const { return contents_.value_bytes + 3 * contents_.entry_bytes; }

  /// Whether a batch may append `bytes` now.
  [[nodiscard]] bool has_room(uint64_t bytes) const { return log_.room() >= with_waste(bytes) + writers_floor(); }
  /// Only one writer may wait at a time. As a last resort, a batch that frees space may use part of the reserve.
  Task<int64_t> await_room(uint64_t bytes, bool frees_space);
  /// Between these two calls, a batch has records in the log that the index does not show yet.
  void begin_batch(uint64_t bytes);
  void end_batch();

  /// Starts a checkpoint or a compaction if either is due.
  void start_if_due();
  /// Writes a new checkpoint if there is room, so that recovery replays none of the current log.
  Task<int64_t> renew_checkpoint();
  /// Waits for the work in progress, and leaves the store in a state that mounts quickly.
  Task<int64_t> stop();

 private:
  struct Move {
    uint64_t place;
    uint32_t key_offset;
    uint16_t key_size;
    uint16_t piece;
  };

  /// Adds padding: less than a piece at the end of each stretch, and less than a block at each sync.
  static uint64_t with_waste(uint64_t bytes) { return bytes + bytes / 12 + 2 * block_size; }
  [[nodiscard]] uint64_t checkpoint_size() const { return with_waste(contents_.entry_bytes); }
  [[nodiscard]] uint64_t spare() const { return capacity() - std::min(capacity(), used()); }
  [[nodiscard]] uint64_t writers_floor() const;
  [[nodiscard]] uint64_t garbage_in(const Segment& segment) const;
  [[nodiscard]] bool is_pinned(const Segment& segment) const;
  [[nodiscard]] bool is_short_of_room() const;
  [[nodiscard]] bool is_checkpoint_due() const;
  [[nodiscard]] bool would_checkpoint_free_much() const;

  Task<int64_t> work();
  Task<int64_t> checkpoint();
  Task<int64_t> reclaim();
  std::vector<uint32_t> choose_victims();
  Task<int64_t> empty(const std::vector<uint32_t>& victims);
  Task<int64_t> move_stretch(std::span<const Move> moves, const std::string& keys, const Blocks& blocks);

  Executor& executor_;
  Next next_;
  Superblock& superblock_;
  Contents& contents_;
  Log& log_;
  CheckpointCursor cursor_;

  uint64_t batch_start_ = 0;
  /// The room reserved for the current batch, for the current moves, and for a waiting writer, in that order.
  uint64_t promised_ = 0;
  uint64_t claimed_ = 0;
  uint64_t wanted_ = 0;
  /// After rounds that freed nothing, compaction pauses until the log reaches this position or a writer waits.
  uint64_t paused_until_ = 0;
  bool is_working_ = false;
  bool is_stopping_ = false;
  Signal progress_;
};

}  // namespace weir::labkvs
