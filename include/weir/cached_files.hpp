// What a file system keeps in its <weir/shared_cache.hpp>. Freestanding.
//
// A file's entry is hidden for as long as any of its blocks changes. So a reader that finds the entry unchanged after
// it has copied the blocks has read all of them as they were at one moment.
#pragma once

#include <weir/files.hpp>
#include <weir/shared_cache.hpp>

namespace weir::files {

/// A symbolic link's text follows this struct.
struct CachedFile {
  Status status;
  /// Names the file's blocks. It changes when blocks are dropped, so that those need not be found.
  uint64_t contents;
  /// Of a directory.
  uint64_t parent;
  /// The file is open through FUSE, or mapped.
  bool is_open_in_kernel;
  /// It is so for writing, and the kernel may have newer pages than the store.
  bool is_written_in_kernel;
  bool is_watched;
  std::array<bool, 5> padding{};
};

/// The value is a CachedFile.
constexpr CacheKey key_of_file(uint64_t node) { return {node, 0}; }
/// The value is the number of the file with that name, or 0 if the directory has none.
constexpr CacheKey key_of_name(uint64_t directory, std::string_view name) { return {directory, 1, name}; }
/// The value is all of the directory's entries, as a readdir gives them.
constexpr CacheKey key_of_listing(uint64_t directory) { return {directory, 2}; }
/// What a short value lacks of the block reads as zeroes.
constexpr CacheKey key_of_block(uint64_t contents, uint64_t block) { return {contents, 3 + block}; }

/// Fills `room` with the bytes of a block's value after the first `skipped`.
inline void copy_from_block(std::span<const std::byte> value, size_t skipped, std::span<std::byte> room) {
  const size_t size = std::min(room.size(), value.size() - std::min(skipped, value.size()));
  if (size > 0) std::memcpy(room.data(), value.data() + skipped, size);
  if (size < room.size()) std::memset(room.data() + size, 0, room.size() - size);
}

}  // namespace weir::files
