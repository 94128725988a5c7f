// The store's side of <weir/shared_cache.hpp>. Only the holder of the stack's turn uses it.
//
// A module calls `hide` or `erase` for a key before any request can see the key's new value, and `put` afterwards.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>
#include <weir/shared_cache.hpp>

namespace weir {

/// Until the memory has once been full, the room of erased values is used again, so memory is touched only as far as
/// values need it. From then on the oldest records are evicted in turn.
class SharedCacheWriter : public SharedCache {
 public:
  static constexpr size_t smallest_size = size_t{1} << 20U;
  static constexpr size_t largest_size = size_t{128} << 30U;

  /// `memory` is zeroes, and starts at a page.
  explicit SharedCacheWriter(std::span<std::byte> memory);

  [[nodiscard]] size_t size() const { return memory_.size(); }
  /// `put` keeps no larger value.
  [[nodiscard]] size_t largest_value() const { return std::min(size() / 16, size_t{16} << 20U); }

  /// Whether `put` would take memory that the cache has never used, which costs more than the copy.
  [[nodiscard]] bool would_grow(const CacheKey& key, size_t value_size) const;
  /// The value is `value` followed by `rest`. Neither may lie in the cache.
  void put(const CacheKey& key, std::span<const std::byte> value, std::span<const std::byte> rest = {});
  /// Overwrites a part of the key's value. Returns false, and changes nothing, if the cache has no such part.
  bool patch(const CacheKey& key, size_t offset, std::span<const std::byte> bytes);
  /// Readers miss until the next `put`, which can then use the same room. Returns whether the cache had the key.
  bool hide(const CacheKey& key);
  void erase(const CacheKey& key);
  void clear();

 private:
  [[nodiscard]] std::span<Bucket> buckets() const;
  [[nodiscard]] Record& record_at(size_t start) const { return *reinterpret_cast<Record*>(&memory_[start]); }
  [[nodiscard]] Record& record_of(const Slot& slot) const { return record_at(size_t{slot.place} * unit); }
  [[nodiscard]] Slot* slot_of(const CacheKey& key) const;
  Slot& free_slot(uint32_t tag);
  static void begin_change(Slot& slot);
  void end_change(Slot& slot) { slot.version.store(last_version_ += 2, std::memory_order_release); }
  void remove(Slot& slot);
  void double_table();
  void populate();
  /// A small store keeps to small pages.
  [[nodiscard]] bool may_collapse() const;
  size_t allocate(size_t room);
  void evict_up_to(size_t end);

  std::span<std::byte> memory_;
  size_t most_buckets_;
  size_t first_record_;
  size_t count_ = 0;
  uint64_t last_version_ = 0;
  /// Where the next record goes, and up to where the memory has its pages.
  size_t head_;
  size_t populated_;
  bool has_huge_pages_ = true;
  /// The records from before the last wrap that are not evicted yet. The end is 0 until the memory has been full.
  size_t oldest_ = 0;
  size_t oldest_end_ = 0;
  /// The starts of erased records, by their room.
  std::unordered_map<size_t, std::vector<size_t>> free_;
};

}  // namespace weir
