// Snapshots of a store. Each is a copy-on-write overlay of the index, in memory only.
#pragma once

#include <map>
#include <set>

#include "contents.hpp"

namespace weir::labkvs {

class Snapshot {
 public:
  Snapshot(const Superblock& superblock, Contents& present);
  Snapshot(const Snapshot&) = delete;
  ~Snapshot();

  /// Call this just before the entry is applied to the present contents.
  void preserve(const Entry& entry, std::string_view key);

  [[nodiscard]] Item* find(std::string_view key) const;
  /// Calls `visit` for each key from `first` on, while `visit` returns true.
  void visit_from(std::string_view first, const std::function<bool(std::string_view key)>& visit) const;
  [[nodiscard]] uint64_t saved_bytes() const { return saved_->value_bytes + saved_->entry_bytes; }

  /// 0 if the process cannot be seen from here.
  uint32_t reader_pid = 0;
  Instant used_at{};

 private:
  void preserve(std::string_view key, Item* item, bool is_put);
  /// The first saved key from `first` on, but for `skipped`. Empty if there is none.
  [[nodiscard]] std::string_view saved_from(std::string_view first, std::string_view skipped) const;

  Contents& present_;
  /// The compactor may hold this for a moment after the snapshot has ended. It is empty by then.
  std::shared_ptr<Contents> saved_;
  /// The present keys that the snapshot does not have.
  std::set<std::string, std::less<>> added_;
};

class Snapshots {
 public:
  /// `on_end` is called when a snapshot has given up its room.
  Snapshots(Executor& executor, const Superblock& superblock, Contents& present, std::function<void()> on_end);
  Snapshots(const Snapshots&) = delete;
  ~Snapshots() { executor_.clear(timer_); }

  /// The new snapshot's number, or a negated errno.
  int64_t begin(const Caller& reader);
  void end(uint64_t number);
  /// Null if the snapshot has ended.
  const Snapshot* use(uint64_t number);
  /// Ends the snapshot that keeps the most. Returns false if there is none.
  bool drop_largest();

  void preserve(const Entry& entry, std::string_view key) {
    for (auto& [number, snapshot] : all_) snapshot.preserve(entry, key);
  }

 private:
  void expire();

  Executor& executor_;
  const Superblock& superblock_;
  Contents& present_;
  std::function<void()> on_end_;
  std::map<uint64_t, Snapshot> all_;
  Timer timer_;
};

}  // namespace weir::labkvs
