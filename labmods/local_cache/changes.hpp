// How a change that is made through Weir reaches every run that shares the cache. Freestanding.
//
// A change takes no lock and need not find an entry. It writes a time into tables that are indexed by hash, and an
// entry holds only if it was checked after all the times that concern it. A collision costs one lstat.
#pragma once

#include "index.hpp"

namespace weir::labmods::caching {

/// A change is announced before it is made, and the supervisor never learns when that is. So for this long after a
/// change, calls on the name go to the source.
inline constexpr Duration settling_time = 2s;

class Changes {
 public:
  explicit Changes(Index index) : index_{index}, header_{index.header()} {}

  // Nothing that is learnt before `until` holds.

  /// Of the name's attributes, its data, and whether it exists.
  void note_name(std::string_view path, Instant until) const;
  /// Of a directory's listing and attributes.
  void note_contents(std::string_view directory, Instant until) const;
  /// Of all that lies beneath a name.
  void note_tree(std::string_view path, Instant until) const;
  /// Of the names that are the path, a hyphen and a word, as those of a database's journals are.
  void note_companions(std::string_view path, Instant until) const;
  /// Of a file by any of its names.
  void note_inode(uint64_t inode, Instant until) const;
  void note_everything(Instant until) const { raise(header_.unknown_change, until); }

  /// Whether nothing that concerns the path has changed since `time`.
  [[nodiscard]] bool is_unchanged(std::string_view path, const Attributes& attributes, Instant time) const {
    return header_.last_change.load(std::memory_order_acquire) < coarse(time) ||
           last_change(path, attributes) < coarse(time);
  }

  /// Since the machine started.
  [[nodiscard]] bool has_ever_changed(std::string_view path) const { return time_of(Scope::name, hash_of(path)) != 0; }

  /// For a writer that has no descriptor to go by, as one with a mapping or a lock.
  static constexpr int while_alive = -1;
  /// For a mapping that children may inherit; `process` then names a process group.
  static constexpr int while_group_maps = -2;
  void add_writer(uint64_t inode, uint32_t process, int descriptor) const;
  /// Forgets the writers that have gone.
  bool has_writer(Kernel& kernel, uint64_t inode) const;

 private:
  enum class Scope : uint8_t { name, contents, companions, inode };

  [[nodiscard]] std::atomic<CoarseTime>& time_of(Scope scope, uint64_t hash) const;
  [[nodiscard]] uint64_t hash_of(std::string_view path) const { return mix(header_.seed.low, path); }
  [[nodiscard]] CoarseTime last_change(std::string_view path, const Attributes& attributes) const;
  void raise(std::atomic<CoarseTime>& time, Instant until) const;
  void spoil(std::string_view path) const;

  Index index_;
  Header& header_;
};

/// So that a process which has the file's copy open can find the file again. See <weir/copy_source.hpp>.
void note_rename(Kernel& kernel, std::string_view folder, const Request& rename);

}  // namespace weir::labmods::caching
