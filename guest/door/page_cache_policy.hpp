// What --write-back and --drop-cache do to one regular file. Freestanding; all zeroes is a valid state.
#pragma once

#include <weir/request.hpp>

#include "guest/attach/kernel.hpp"

namespace weir::guest {

class PageCachePolicy {
 public:
  /// Before a call that moves `size` bytes at `offset`. After each batch, it writes back or drops what earlier calls
  /// moved.
  void note(int descriptor, const struct stat& status, Op op, uint64_t offset, uint64_t size, bool drops_cache);
  /// Writes back or drops the rest, if `descriptor` is still that file, and forgets the file.
  void finish(int descriptor);
  [[nodiscard]] bool is_in_use() const { return inode_ != 0; }

 private:
  static constexpr uint64_t pages_per_chunk = 4096;

  struct Chunk {
    bool is_surveyed;
    /// A bit for each page that was not in the cache before the program came near it.
    std::array<uint64_t, pages_per_chunk / 64> absent;
  };

  struct Range {
    uint64_t start;
    uint64_t end;
    void widen(Range other);
  };

  void survey(int descriptor, Range range);
  void settle(int descriptor, Range range) const;
  void drop(int descriptor, Range range) const;
  void forget();
  [[nodiscard]] size_t chunk_bytes() const { return (old_pages_ / pages_per_chunk + 1) * sizeof(Chunk); }

  dev_t device_ = 0;
  ino_t inode_ = 0;
  /// The file's length when it was first met. No page past it was cached.
  uint64_t old_pages_ = 0;
  Chunk* chunks_ = nullptr;
  bool drops_cache_ = false;
  bool has_written_ = false;
  uint64_t recent_bytes_ = 0;
  Instant batch_began_at_{};
  Range recent_{};
  Range all_{};
};

}  // namespace weir::guest
