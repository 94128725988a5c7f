// A cache's index as one process has mapped it, and the lookups that need no lock. Freestanding.
#pragma once

#include <optional>

#include "system.hpp"

namespace weir::labmods::caching {

/// An entry, with a consistent copy of its record.
struct Found {
  Entry* entry = nullptr;
  Record record{};

  explicit operator bool() const { return entry != nullptr; }
};

/// A handle: the mapping lasts as long as the process.
class Index {
 public:
  /// Whether a process may go on using a mapping without a look at the file. Touching an index that has been cut short
  /// would kill the program, and one that has been replaced hears of no changes.
  static constexpr Duration time_trusted = 1ms;

  /// The mapping that this process last made for the cache in `folder`, if any. It makes no system call.
  static Index known(std::string_view folder);
  /// Looks at the file, and maps it anew if need be. On failure the result is empty, and `error` is set.
  static Index open(Kernel& kernel, std::string_view folder, Instant now, int& error);

  explicit operator bool() const { return mapping_ != nullptr; }
  [[nodiscard]] bool is_trusted(Instant now) const;
  /// Whether the file at that path, which may be empty, is the one that is mapped, and is whole. It fills in `file`.
  bool is_mapping_of(Kernel& kernel, int directory, const char* path, struct stat& file) const;

  [[nodiscard]] Header& header() const { return *mapping_->header; }
  /// How many slots the file had room for at the last look.
  [[nodiscard]] uint32_t capacity() const { return mapping_->capacity.load(std::memory_order_relaxed); }
  /// How many are in use, slot 0 included.
  [[nodiscard]] uint32_t size() const { return std::min(header().slot_count.load(), capacity()); }
  [[nodiscard]] Entry& at(uint32_t slot) const { return steps()[slot / slots_per_step].entries[slot % slots_per_step]; }
  [[nodiscard]] Use& use_at(uint32_t slot) const { return steps()[slot / slots_per_step].uses[slot % slots_per_step]; }
  [[nodiscard]] uint32_t slot_of(const Entry& entry) const;
  [[nodiscard]] std::atomic<uint32_t>& bucket_of(Key key) const;

  [[nodiscard]] Key key_of(std::string_view path) const {
    return {mix(header().seed.low, path), mix(header().seed.high, path)};
  }
  /// It may miss an entry while the table is being changed.
  [[nodiscard]] Found find(Key key) const;
  /// Notes that the entry's file is being opened.
  void note_use(const Entry& entry) const;

 private:
  struct Mapping {
    Header* header;
    size_t size;
    uint64_t folder_hash;
    uint64_t inode;
    std::atomic<uint32_t> capacity;
    std::atomic<Instant> seen_at;
  };

  explicit Index(Mapping* mapping) : mapping_{mapping} {}
  [[nodiscard]] Step* steps() const { return reinterpret_cast<Step*>(mapping_->header + 1); }
  static std::atomic<Mapping*>& place_of(uint64_t folder_hash);
  static Mapping* map(Kernel& kernel, const char* path, uint64_t folder_hash, int& error);

  Mapping* mapping_;
};

}  // namespace weir::labmods::caching
