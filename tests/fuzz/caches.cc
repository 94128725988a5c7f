// The local cache under changes and damage, and the cache that a store shares with its callers.
#include <weir/shared_cache_writer.hpp>

#include "tests/fuzz/target.hpp"
#include "tests/unit/cache_rig.hpp"

namespace weir::test {
namespace {

/// A process never unmaps an index, so all inputs use one cache. Each finds it as it was made.
CacheRig& fresh_cache() {
  static CacheRig cache{64_KiB};
  static const std::string empty{reinterpret_cast<const char*>(&cache.index().header()), index_size(slots_per_step)};
  fs::remove_all(cache.folder() / files_folder);
  fs::resize_file(cache.folder() / index_file, index_size(slots_per_step));
  std::memcpy(static_cast<void*>(&cache.index().header()), empty.data(), empty.size());
  cache.time = Instant{1h};
  cache.usage.paused_until = Instant{};
  return cache;
}

void use_local_cache(std::string_view input) {
  struct Use {
    uint8_t action;
    uint8_t file;
    uint16_t number;
  };

  CacheRig& cache = fresh_cache();
  std::map<int, std::string> paths;
  bool is_damaged = false;
  for (const Use& use : steps_in<Use>(input)) {
    const int file = use.file % 12;
    if (use.action % 8 == 0 || !paths.contains(file)) {
      paths[file] = cache.make(std::to_string(file % 3) + '/' + std::to_string(file), use.number);
      cache.time += 61s;
    }
    const fs::path copy = (cache.folder() / files_folder).concat(paths[file]);
    if (use.action % 8 == 1) {
      void* header = &cache.index().header();
      void* entries = &cache.index().at(0);
      const bool is_in_header = use.action >= 128;
      const size_t at = use.number % (is_in_header ? offsetof(Header, victims) + 64 : 13 * sizeof(Entry));
      // The product makes a new index in place of one whose first words are wrong.
      if (is_in_header && at < offsetof(Header, seed)) continue;
      // A flag that is neither 0 nor 1 is only a wrong flag, but the sanitizer would stop at it.
      static_cast<uint8_t*>(is_in_header ? header : entries)[at] ^= 1;
      is_damaged = true;
    } else if (use.action % 8 == 2) {
      is_damaged = fs::remove(use.action >= 128 ? cache.folder() / paths_file : copy) || is_damaged;
    } else if (cache.open(paths[file]) == Fetcher::Outcome::copied && !is_damaged) {
      require(fs::file_size(copy) == fs::file_size(paths[file]), "a copy is whole");
    }
    if (is_damaged) continue;
    require(used_room(cache.index().header()) <= 64_KiB, "the cache keeps to its size");
    require(cache.index().header().held_bytes == cache.room_of_copies_on_disk(), "the total is that of the copies");
  }
}

void use_shared_cache(std::string_view input) {
  struct Use {
    uint8_t action;
    uint8_t key;
    uint16_t size;
  };
  struct alignas(4096) Memory {
    std::array<std::byte, SharedCacheWriter::smallest_size> bytes{};
  };

  const auto memory = std::make_unique<Memory>();
  SharedCacheWriter writer{memory->bytes};
  reinterpret_cast<SharedCache::Header*>(memory->bytes.data())->holder = 1;
  const SharedCache reader{memory->bytes};
  std::map<uint8_t, std::string> values;
  std::map<uint8_t, SharedCache::Entry> found;
  const auto is_right = [&](uint8_t key, const SharedCache::Entry& entry) {
    return values.contains(key) &&
           values[key] == std::string_view{reinterpret_cast<const char*>(entry.value.data()), entry.value.size()};
  };
  for (const Use& use : steps_in<Use>(input)) {
    const std::string text(use.key % 3, 'k');
    const CacheKey key{use.key / 3U, 0, text};
    const std::string value(use.size, static_cast<char>(use.action));
    const std::span bytes = std::as_bytes(std::span{value});
    if (use.action == 0) {
      writer.clear();
      values.clear();
    } else if (use.action % 8 < 2) {
      use.action % 8 == 0 ? writer.erase(key) : static_cast<void>(writer.hide(key));
      values.erase(use.key);
    } else if (use.action % 8 == 2) {
      if (writer.patch(key, use.action, bytes)) values[use.key].replace(use.action, value.size(), value);
    } else if (use.action % 8 < 7) {
      writer.put(key, bytes);
      values[use.key] = value;
    }
    if (found[use.key] && reader.is_current(found[use.key]))
      require(is_right(use.key, found[use.key]), "an entry that is still current has not changed");
    found[use.key] = reader.find(key);
    require(!found[use.key] || is_right(use.key, found[use.key]), "a reader finds the latest value or none");
  }
}

const Target local_cache{"cache", use_local_cache};
const Target shared_cache{"reads", use_shared_cache};

}  // namespace
}  // namespace weir::test
