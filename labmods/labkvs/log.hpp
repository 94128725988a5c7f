// The log: appends records to the tail, writes them out, syncs them, and hands out segments.
#pragma once

#include <string>
#include <weir/concurrent.hpp>

#include "tail.hpp"

namespace weir::labkvs {

Task<int64_t> write_exactly(Next next, uint64_t place, std::span<std::byte> blocks);

struct Segment {
  /// 0 if the sequence number is unknown, or too old to matter.
  uint64_t sequence = 0;
  /// The bytes that moving the segment's live pieces would append to the log.
  uint64_t live = 0;
  uint32_t readers = 0;
  bool is_free = false;
  /// Its pieces have been moved, and it is free once the log has been synced.
  bool is_emptied = false;
  /// Recovery has found a record in it.
  bool is_written = false;
};

/// A task that adds to a record must close the record before it suspends. So appending needs no lock, and other records
/// may lie between the records of one batch. A function that can fail returns 0 or a negated errno.
class Log {
 public:
  Log(Executor& executor, const Superblock& superblock, Tail& tail, std::vector<Segment>& segments)
      : next_{executor}, superblock_{superblock}, tail_{tail}, segments_{segments} {}

  /// Where a log ends. `segment` or `block` is meaningless if the log ends exactly at a segment or block boundary.
  struct End {
    uint64_t position;
    uint64_t synced;
    uint32_t segment;
    std::span<const std::byte> block;
    uint32_t highest_epoch;
  };

  Task<int64_t> resume(End end);
  /// Returns once none of the log's tasks is running, so that the log can be destroyed.
  Task<int64_t> quiesce(Instant now);

  /// Whether the open record can take one more entry with such a piece and key.
  [[nodiscard]] bool has_room(size_t piece_size, size_t key_size) const {
    const size_t directory = directory_size_ + sizeof(Entry) + key_size;
    return directory <= Head::largest_directory &&
           head_ + sizeof(Head) + body_size_ + piece_size + directory <= stretch_end_;
  }
  /// Call this only while no record is open.
  Task<int64_t> make_room(size_t piece_size, size_t key_size);
  /// Copies a piece into the open record, and gives `entry` its place and checksum.
  void add_piece(Entry& entry, std::span<const std::byte> piece);
  void add_entry(Entry entry, std::string_view key);
  /// Closes the open record. Returns false if the record was empty. Recovery ignores a piece that has no entry.
  bool close(uint16_t flags = 0);

  /// Waits until all closed records have been written to the device.
  Task<int64_t> write_out();
  /// Makes all entries durable. Callers that arrive during a sync share the next sync (group commit).
  Task<int64_t> sync() { return sync_to(entries_end_); }
  Task<int64_t> sync_to(uint64_t position);
  /// Appends an empty record that says how far the log is durable, unless a record already says so.
  Task<int64_t> mark();

  /// The bytes at a device offset, or null if the tail no longer holds them.
  [[nodiscard]] const std::byte* recent(uint64_t place) const {
    const uint64_t size = superblock_.segment_size;
    const uint64_t position = segments_[place / size].sequence * size + place % size;
    return position >= ring_start_ ? tail_.at(position) : nullptr;
  }

  /// Segments that have been written are used again first, so that a sparse image grows no more than it must.
  void free_segment(uint32_t segment, bool is_written);
  /// The free segments that take room in a sparse image.
  [[nodiscard]] size_t written_free_segments() const { return free_.size(); }
  /// Discards a run of those segments, but none of the `kept` that will be used next.
  Task<int64_t> discard_some(size_t kept);
  /// 0 if the device takes such discards.
  Task<int64_t> probe_discards() { return discard(0, 0); }
  /// The bytes that can be appended before a segment has to be freed.
  [[nodiscard]] uint64_t room() const;
  [[nodiscard]] uint64_t head() const { return head_; }
  [[nodiscard]] uint64_t synced() const { return synced_; }
  [[nodiscard]] uint32_t epoch() const { return epoch_; }
  [[nodiscard]] bool is_synced() const { return synced_ >= entries_end_; }
  /// Once the device has failed a write or a sync, nothing more is appended.
  [[nodiscard]] int64_t error() const { return error_; }
  void fail(int64_t error);
  /// Called at the first failure.
  std::function<void()> on_failure;
  /// Whether the tail still holds all the data that the device may lack after a failure.
  [[nodiscard]] bool can_write_again() const { return first_doubtful() >= ring_start_; }
  /// Rewrites and syncs that data. The log stays failed, but recovery will then lose nothing.
  Task<int64_t> write_again();

 private:
  /// After a failed sync the kernel drops the unwritten pages, so a later sync would not write them.
  [[nodiscard]] uint64_t first_doubtful() const { return has_sync_failed_ ? synced_ : written_; }
  void seal(uint16_t flags);
  void pad_to(uint64_t end);
  void pad_to_block();
  void start_write_back();
  Task<int64_t> write_back();
  Task<int64_t> discard(uint32_t first, size_t count);

  Next next_;
  const Superblock& superblock_;
  Tail& tail_;
  std::vector<Segment>& segments_;
  /// The free segments that have been written, and those that never were or have been discarded. The last is next.
  std::vector<uint32_t> free_;
  std::vector<uint32_t> holes_;
  uint32_t segment_ = 0;
  /// The open segment's blocks have been written before.
  bool is_reused_ = false;
  uint32_t epoch_ = 0;
  int64_t error_ = 0;

  // Positions.
  uint64_t head_ = 0;
  uint64_t stretch_end_ = 0;
  uint64_t ring_start_ = UINT64_MAX;
  uint64_t entries_end_ = 0;
  uint64_t wanted_written_ = 0;
  uint64_t written_ = 0;
  uint64_t synced_ = 0;
  uint64_t marked_ = 0;
  /// The end of the stretch that is to be written whole, and the end of the last stretch that was written whole.
  uint64_t to_fill_ = 0;
  uint64_t filled_ = 0;

  size_t body_size_ = 0;
  size_t directory_size_ = 0;
  std::array<std::byte, Head::largest_directory> directory_{};
  uint64_t small_syncs_ = 0;
  bool is_writing_back_ = false;
  bool is_syncing_ = false;
  bool has_sync_failed_ = false;
  Signal progress_;
};

}  // namespace weir::labkvs
