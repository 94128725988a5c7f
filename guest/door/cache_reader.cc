#include "guest/door/cache_reader.hpp"

#include <new>

#include "guest/shared/aligned_mapping.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::guest {
namespace {

constexpr Duration retry_interval = 1s;

constinit std::atomic<uint32_t> thread_count{0};

void unmap_one(MappedCache* mapped) {
  if (!mapped->memory.empty()) unmap_memory(mapped->memory.data(), mapped->memory.size());
  if (mapped->table != nullptr) unmap_memory(mapped->table, CallerTable::chunk_size);
  unmap_memory(mapped, sizeof *mapped);
}

MappedCache* map_cache(CacheReader::Open open) {
  std::byte* page = allocate_pages(sizeof(MappedCache));
  if (page == nullptr) return nullptr;
  auto* mapped = new (page) MappedCache;
  struct stat status {};
  if (const ScopedDescriptor cache = open(SegmentName::Part::cache); cache && status_of(cache.get(), status)) {
    const auto size = static_cast<size_t>(status.st_size);
    if (std::byte* memory = map_aligned(size, PROT_READ, cache.get(), SharedCache::huge_page)) {
      system_call(SYS_madvise, memory, size, MADV_DONTDUMP);
      static_cast<SharedCache&>(*mapped) = SharedCache{mapped->memory = {memory, size}};
    }
  }
  if (!mapped->memory.empty() && mapped->header().version == SharedCache::own_version) {
    const ScopedDescriptor table = open(SegmentName::Part::table);
    mapped->table = reinterpret_cast<CallerTable::Header*>(
        map_memory(CallerTable::chunk_size, PROT_READ | PROT_WRITE, MAP_SHARED, table.get()));
  }
  if (mapped->table != nullptr && mapped->table->version == CallerTable::own_version) return mapped;
  unmap_one(mapped);
  return nullptr;
}

}  // namespace

uint32_t new_thread_number() { return static_cast<uint32_t>(system_call(SYS_getpid)) * 8 + ++thread_count; }

const MappedCache* CacheReader::attach(const StateHeader& state, bool is_privileged, Open open) {
  const uint32_t number = state.cache_number.load(std::memory_order_acquire);
  if (number == 0 || (!is_privileged && (number & StateHeader::cache_is_for_all_allowed) == 0)) return nullptr;
  if (is_attaching_.exchange(true)) return nullptr;
  MappedCache* earlier = mapped_;
  const bool is_new = earlier == nullptr || earlier->number != number;
  if (is_new && (number != failed_number_ || coarse_time() >= retry_at_)) {
    if (MappedCache* mapped = map_cache(open)) {
      mapped->number = number;
      mapped->earlier = earlier;
      mapped_ = mapped;
      // Other threads may still be reading the earlier cache, so zeroes take its place.
      if (earlier != nullptr) {
        map_memory(earlier->memory.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                   earlier->memory.data());
      }
    } else {
      failed_number_ = number;
      retry_at_ = coarse_time() + retry_interval;
    }
  }
  is_attaching_ = false;
  return live();
}

void CacheReader::unmap() {
  for (MappedCache* mapped = mapped_.exchange(nullptr); mapped != nullptr;)
    unmap_one(std::exchange(mapped, mapped->earlier));
}

}  // namespace weir::guest
