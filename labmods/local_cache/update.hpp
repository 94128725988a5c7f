// Changing a cache's index and its copies, under the lock: entries, room and eviction. Freestanding.
#pragma once

#include <weir/context.hpp>

#include "index.hpp"

namespace weir::labmods::caching {

/// An open cache.
struct Folder {
  Folder(Kernel& its_kernel, Host& its_clock, std::string_view its_path, Index its_index);

  Kernel& kernel;
  Host& clock;
  std::string_view path;
  Index index;
  OpenFile directory;
  /// A larger write would kill the program with SIGXFSZ.
  Bytes largest_file{};
};

/// Holds the lock. Only local calls are made under it. It is an flock, so a process that is killed lets go, and one
/// that is stopped is not waited for: the others then go on without adding to the cache.
class Update {
 public:
  explicit Update(Folder& folder);
  Update(const Update&) = delete;
  ~Update();

  explicit operator bool() const { return is_locked_; }
  /// Of the last call that failed because of the cache's own disk.
  [[nodiscard]] int error() const { return error_; }

  /// A new entry has only its key. Empty if the index has no room.
  Found find_or_add(Key key, Bytes size_limit);
  static void store(const Found& found);
  /// Removes the entry's copy, whole or partial, and gives back its room.
  void drop_copy(Found& found);

  /// Whether the entry deserves a copy, if that needs `size`. See "Eviction" in docs/cache.md.
  bool admits(const Entry& entry, Bytes size, Bytes size_limit);
  /// Evicts until `size` more would fit. Adds to `evictions`.
  bool make_room(Bytes size, Bytes size_limit, std::atomic<uint64_t>& evictions);
  /// Counts `size` for the entry's copy, and notes its path if it is a file's.
  bool hold(Found& found, std::string_view path, Bytes size);
  /// Gives the partial copy its final name.
  bool publish(const Found& found, std::string_view path);
  /// Of a file that has a copy.
  bool read_path(const Record& record, Text& path);

  /// Makes the chains and the totals again from the entries.
  void rebuild();

 private:
  bool lock();
  bool grow();
  Entry* recycle();
  void link(Entry& entry);
  Entry* oldest_copy();
  void find_victims();
  bool make_parents(Text& copy);
  [[nodiscard]] Header& header() const { return folder_.index.header(); }
  [[nodiscard]] bool fits(Bytes size, Bytes size_limit) const;
  void remove(const char* name, int flags = 0) const;

  Folder& folder_;
  OpenFile file_;
  bool is_locked_ = false;
  int error_ = 0;
};

/// What the copies and the entries take. The index's header is not counted.
inline Bytes used_room(const Header& header) { return {header.held_bytes + uint64_t{header.slot_count} * slot_size}; }

}  // namespace weir::labmods::caching
