// One process's mapping of a store's shared cache, kept current without a lock. Freestanding.
#pragma once

#include <weir/caller_table.hpp>
#include <weir/shared_cache.hpp>

#include "base/function_ref.hpp"
#include "guest/attach/kernel.hpp"
#include "guest/shared/layout.hpp"
#include "guest/shared/usage.hpp"

namespace weir::guest {

uint32_t new_thread_number();

struct MappedCache : SharedCache {
  /// Adds a call that the cache has answered to the stack's counters.
  void count_read(size_t bytes) const {
    CallerTable::Counts& counts = own_counts();
    counts.read_calls.fetch_add(1, std::memory_order_relaxed);
    counts.read_bytes.fetch_add(bytes, std::memory_order_relaxed);
  }
  void count_metadata() const { own_counts().metadata_calls.fetch_add(1, std::memory_order_relaxed); }

  CallerTable::Header* table = nullptr;
  std::span<std::byte> memory;
  uint32_t number = 0;
  /// The mapping that this one has replaced.
  MappedCache* earlier = nullptr;

 private:
  /// Threads that add to one cache line would slow each other down. This is inline so that each door has its own model
  /// of thread-local storage: with the interposer's, dlopen of libweir fails once the loader's reserve is used up.
  [[nodiscard]] CallerTable::Counts& own_counts() const {
    static constinit __thread uint32_t thread_number = 0;
    if (thread_number == 0) [[unlikely]] {
      thread_number = new_thread_number();
    }
    wake_if_asleep(table->is_runtime_asleep);
    return table->counts[thread_number % table->counts.size()];
  }
};

class CacheReader {
 public:
  using Open = FunctionRef<ScopedDescriptor(SegmentName::Part part)>;

  /// Null unless this process has mapped a cache that is still live.
  [[nodiscard]] const MappedCache* live() const {
    const MappedCache* mapped = mapped_.load(std::memory_order_acquire);
    return mapped != nullptr && mapped->is_live() ? mapped : nullptr;
  }
  /// For when `live` is null: maps the store's present cache, if it has one and shares it with this user. It never
  /// waits for another thread. `is_privileged` says that the user is root or the runtime's own.
  const MappedCache* attach(const StateHeader& state, bool is_privileged, Open open);
  /// No thread may be reading.
  void unmap();
  /// A thread of the parent may have been attaching.
  void after_fork_in_child() { is_attaching_ = false; }

 private:
  std::atomic<MappedCache*> mapped_ = nullptr;
  std::atomic<bool> is_attaching_ = false;
  /// After a failure, the cache with that number is not asked for again until then.
  uint32_t failed_number_ = 0;
  Duration retry_at_{};
};

}  // namespace weir::guest
