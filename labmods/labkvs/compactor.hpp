// A store's background work: writes checkpoints to bound recovery time, and compacts segments to free space.
#pragma once

#include "mover.hpp"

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
  Compactor(const Compactor&) = delete;
  ~Compactor() { executor_.clear(idle_timer_); }

  /// The most that values and keys may take. An entry counts three times: once with its piece, and in two checkpoints.
  [[nodiscard]] uint64_t capacity() const;
  [[nodiscard]] uint64_t used() const { return contents_.value_bytes + 3 * contents_.entry_bytes; }
  /// What is left of the capacity, after the values that snapshots keep.
  [[nodiscard]] uint64_t spare() const;

  /// Whether a batch may append `bytes` now.
  [[nodiscard]] bool has_room(uint64_t bytes) const { return log_.room() >= with_waste(bytes) + writers_floor(); }
  /// Until when a batch of `bytes` should wait, so that writers slow down before room runs out. Zero for not at all.
  Instant pace(uint64_t bytes);
  /// Only one writer may wait at a time. As a last resort, a batch that frees space may use part of the reserve.
  Task<int64_t> await_room(uint64_t bytes, bool frees_space);
  /// Between these two calls, a batch has records in the log that the index does not show yet.
  void begin_batch(uint64_t bytes);
  void end_batch();

  /// Starts a checkpoint or a compaction if either is due.
  void start_if_due();
  /// Once no batch has come for a while, gives the room of empty and half empty segments back to the device's host.
  void tidy_when_idle();
  /// Writes a new checkpoint if there is room, so that recovery replays none of the current log.
  Task<int64_t> renew_checkpoint();
  /// Waits for the work in progress, and leaves the store in a state that mounts quickly.
  Task<int64_t> stop();

 private:
  /// Adds padding: less than a piece at the end of each stretch, and less than a block at each sync.
  static uint64_t with_waste(uint64_t bytes) { return bytes + bytes / 12 + 2 * block_size; }
  [[nodiscard]] uint64_t checkpoint_size() const { return with_waste(contents_.entry_bytes); }
  [[nodiscard]] uint64_t round_size() const;
  [[nodiscard]] uint64_t writers_floor() const;
  [[nodiscard]] uint64_t headroom() const;
  [[nodiscard]] uint64_t garbage_in(const Segment& segment) const;
  [[nodiscard]] bool is_pinned(const Segment& segment) const;
  [[nodiscard]] bool is_short_of_room() const;
  [[nodiscard]] bool is_checkpoint_due() const;
  /// In the closed segments with at most `most_live` bytes: those that recovery needs, and the others.
  [[nodiscard]] std::pair<uint64_t, uint64_t> garbage(uint64_t most_live) const;

  void start(Task<int64_t> task);
  Task<int64_t> work();
  Task<int64_t> checkpoint();
  Task<int64_t> reclaim();
  Task<int64_t> compact(uint64_t most_live);
  std::vector<uint32_t> choose_victims(uint64_t most_live);
  void start_sync();
  Task<int64_t> sync_and_free();
  void on_idle_timer();
  Task<int64_t> tidy(uint64_t most_live, size_t kept_segments);

  Executor& executor_;
  Next next_;
  Superblock& superblock_;
  Contents& contents_;
  Log& log_;
  CheckpointCursor cursor_;
  Mover mover_{executor_, superblock_, contents_, log_};

  uint64_t batch_start_ = 0;
  /// The room reserved for the current batch, and for a waiting writer.
  uint64_t promised_ = 0;
  uint64_t wanted_ = 0;
  /// In the order of their emptying. The next sync frees them.
  std::vector<uint32_t> emptied_;
  /// After rounds that freed nothing, compaction pauses until the log reaches this position or a writer waits.
  uint64_t paused_until_ = 0;
  Instant paced_until_{};
  bool is_working_ = false;
  bool is_syncing_ = false;
  bool is_stopping_ = false;
  Signal progress_;

  Timer idle_timer_{[](void* self) { static_cast<Compactor*>(self)->on_idle_timer(); }, this};
  /// No batch has begun since the timer was set.
  bool is_idle_ = false;
  bool can_discard_ = true;
};

}  // namespace weir::labkvs
