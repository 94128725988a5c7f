// A store's hot names, attributes and plain values, in memory that its callers map. Freestanding.
//
// The store's module is the only writer. A reader looks a key up, copies the value, and then checks that the entry's
// version has not changed. On a miss or a change it sends a request instead. A reader writes nothing here, so one that
// is stopped or killed holds nobody up.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <weir/hash.hpp>

namespace weir {

/// A key-value store uses only `text`.
struct CacheKey {
  uint64_t first = 0;
  uint64_t second = 0;
  std::string_view text{};

  /// Never 0.
  [[nodiscard]] uint32_t tag() const {
    const uint64_t numbers = mix(first, second * 0x9e3779b97f4a7c15U);
    return static_cast<uint32_t>(text.empty() ? numbers : mix(numbers, text)) | 1U << 31U;
  }
};

/// The memory is a Header, a hash table of Buckets, and Records.
class SharedCache {
 public:
  static constexpr uint64_t own_version = 1;
  /// Records start at multiples of this.
  static constexpr size_t unit = 64;
  static constexpr size_t table_offset = 4096;
  /// The memory is best mapped at a multiple of this.
  static constexpr size_t huge_page = size_t{2} << 20U;

  struct Header {
    uint64_t version;
    /// The table grows in place. A reader that has an earlier mask can only miss.
    std::atomic<uint32_t> bucket_mask;
    /// The stack checks owners and modes, so a reader must too.
    bool checks_modes;
    bool is_for_all_allowed;
    /// The first word of a robust mutex that the runtime holds. The kernel clears its thread id if the runtime dies.
    alignas(64) std::atomic<uint32_t> holder;
  };

  struct Slot {
    /// 0 in a free slot, and odd while the entry must not be used. No other value is ever repeated.
    std::atomic<uint64_t> version;
    std::atomic<uint32_t> tag;
    /// Of the record, in units.
    std::atomic<uint32_t> place;
  };
  using Bucket = std::array<Slot, 8>;

  /// The key's text and then the value follow.
  struct Record {
    uint64_t first;
    uint64_t second;
    uint32_t tag;
    /// The bytes up to the next record.
    uint32_t room;
    uint32_t text_size;
    uint32_t value_size;
  };

  /// The value may be overwritten at any time, so nothing copied from it counts until `is_current` has said so.
  struct Entry {
    std::span<const std::byte> value;
    const Slot* slot = nullptr;
    uint64_t version = 0;

    explicit operator bool() const { return slot != nullptr; }
  };

  SharedCache() = default;
  explicit SharedCache(std::span<const std::byte> memory) : memory_{memory} {}

  [[nodiscard]] const Header& header() const { return *reinterpret_cast<const Header*>(memory_.data()); }
  /// False once the runtime has replaced the cache, unmounted the store, or died.
  [[nodiscard]] bool is_live() const {
    constexpr uint32_t thread_id_bits = 0x3fffffff;
    return (header().holder.load(std::memory_order_acquire) & thread_id_bits) != 0;
  }

  [[nodiscard]] Entry find(const CacheKey& key) const {
    const uint32_t tag = key.tag();
    for (const Slot& slot : bucket_of(tag)) {
      if (slot.tag.load(std::memory_order_relaxed) != tag) continue;
      const uint64_t version = slot.version.load(std::memory_order_acquire);
      const std::optional<std::span<const std::byte>> value = value_at(slot, key);
      if (value) return version != 0 && version % 2 == 0 ? Entry{*value, &slot, version} : Entry{};
    }
    return {};
  }

  /// Whether the entry has been the store's own answer ever since it was found.
  [[nodiscard]] bool is_current(const Entry& entry) const {
    fence(std::memory_order_acquire);
    return entry.slot->version.load(std::memory_order_relaxed) == entry.version && is_live();
  }

  /// Copies the front of the key's value into `out`. No entry if there is no such value.
  template <class T>
  Entry read(const CacheKey& key, T& out) const {
    const Entry entry = find(key);
    if (entry.value.size() < sizeof out) return {};
    std::memcpy(&out, entry.value.data(), sizeof out);
    return is_current(entry) ? entry : Entry{};
  }

 protected:
  /// ThreadSanitizer has no fences, and does not see that two mappings are one memory.
  static void fence(std::memory_order order) {
#ifdef __SANITIZE_THREAD__
    std::atomic_signal_fence(order);
#else
    std::atomic_thread_fence(order);
#endif
  }

  [[nodiscard]] const Bucket& bucket_of(uint32_t tag) const {
    const auto* table = reinterpret_cast<const Bucket*>(memory_.data() + table_offset);
    return table[tag & header().bucket_mask.load(std::memory_order_acquire)];
  }

  /// Nothing if the slot's record has another key. The record may be half written, so its sizes are checked.
  [[nodiscard]] std::optional<std::span<const std::byte>> value_at(const Slot& slot, const CacheKey& key) const {
    const size_t start = size_t{slot.place.load(std::memory_order_relaxed)} * unit;
    const auto& record = *reinterpret_cast<const volatile Record*>(memory_.data() + start);
    const size_t value_size = record.value_size;
    const std::span rest = memory_.subspan(start + sizeof(Record));
    if (record.first != key.first || record.second != key.second || record.text_size != key.text.size() ||
        key.text.size() + value_size > rest.size() ||
        std::string_view{reinterpret_cast<const char*>(rest.data()), key.text.size()} != key.text) {
      return std::nullopt;
    }
    return rest.subspan(key.text.size(), value_size);
  }

 private:
  std::span<const std::byte> memory_;
};

}  // namespace weir
