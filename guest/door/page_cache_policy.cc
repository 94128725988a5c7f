#include "guest/door/page_cache_policy.hpp"

#include "guest/arch/cpu.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::guest {
namespace {

/// Large enough for a device to take as one request, and small enough not to be a burst.
constexpr uint64_t batch_bytes = (1_MiB).count;
/// A slow writer's batch goes sooner, since even a MiB holds a slow device up for long.
constexpr uint64_t least_batch_bytes = (64_KiB).count;
constexpr Duration batch_time = 2ms;
/// Pages must be surveyed before readahead brings them in, or they would seem to have been there.
constexpr uint64_t longest_readahead = (64_MiB).count;
/// The kernel drops a folio only if all of it is in the range.
constexpr uint64_t largest_folio = (2_MiB).count;

}  // namespace

void PageCachePolicy::Range::widen(Range other) {
  *this = end == 0 ? other : Range{std::min(start, other.start), std::max(end, other.end)};
}

void PageCachePolicy::note(int descriptor, const struct stat& status, Op op, uint64_t offset, uint64_t size,
                           bool drops_cache) {
  if (!S_ISREG(status.st_mode) || size == 0 || (op == Op::read && !drops_cache)) return;
  if (status.st_dev != device_ || status.st_ino != inode_) {
    forget();
    device_ = status.st_dev;
    inode_ = status.st_ino;
    drops_cache_ = drops_cache;
    old_pages_ = (static_cast<uint64_t>(status.st_size) + cpu::page_size() - 1) / cpu::page_size();
    if (drops_cache && old_pages_ > 0) chunks_ = reinterpret_cast<Chunk*>(allocate_pages(chunk_bytes()));
  }
  const auto is_due = [&] { return !drops_cache && machine_clock().now() - batch_began_at_ >= batch_time; };
  if (recent_bytes_ >= batch_bytes || (recent_bytes_ >= least_batch_bytes && is_due())) {
    settle(descriptor, std::exchange(recent_, {}));
    recent_bytes_ = 0;
  }
  if (recent_bytes_ == 0) batch_began_at_ = machine_clock().now();
  const Range range{offset / largest_folio * largest_folio, offset + size};
  const Range reach{range.start, range.end + (op == Op::read ? longest_readahead : 0)};
  survey(descriptor, reach);
  has_written_ = has_written_ || op == Op::write;
  recent_bytes_ += size;
  recent_.widen(range);
  all_.widen(reach);
}

void PageCachePolicy::finish(int descriptor) {
  struct stat status {};
  if (is_in_use() && status_of(descriptor, status) && status.st_dev == device_ && status.st_ino == inode_) {
    settle(descriptor, all_);
  }
  forget();
}

void PageCachePolicy::forget() {
  if (chunks_ != nullptr) unmap_memory(chunks_, chunk_bytes());
  *this = {};
}

/// Where the kernel will not say, as for a descriptor that cannot read, the pages count as cached and are left alone.
[[gnu::noinline]] void PageCachePolicy::survey(int descriptor, Range range) {
  const uint64_t chunk_size = pages_per_chunk * cpu::page_size();
  const uint64_t end =
      chunks_ != nullptr && may_call(OptionalCall::mincore) ? std::min(range.end, old_pages_ * cpu::page_size()) : 0;
  for (uint64_t index = range.start / chunk_size; index * chunk_size < end; ++index) {
    Chunk& chunk = chunks_[index];
    if (std::exchange(chunk.is_surveyed, true)) continue;
    const uint64_t pages = std::min(pages_per_chunk, old_pages_ - index * pages_per_chunk);
    const long address =
        system_call(SYS_mmap, nullptr, pages * cpu::page_size(), PROT_NONE, MAP_SHARED, descriptor, index * chunk_size);
    if (address < 0) continue;
    std::array<uint8_t, pages_per_chunk> cached{};
    const bool knows = system_call(SYS_mincore, address, pages * cpu::page_size(), cached.data()) == 0;
    system_call(SYS_munmap, address, pages * cpu::page_size());
    for (uint64_t page = 0; knows && page < pages; ++page) {
      if ((cached[page] & 1U) == 0) chunk.absent[page / 64] |= 1ULL << (page % 64);
    }
  }
}

void PageCachePolicy::settle(int descriptor, Range range) const {
  // Only a clean page can be dropped.
  const unsigned waits = drops_cache_ ? SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER : 0;
  if (has_written_) {
    system_call(SYS_sync_file_range, descriptor, range.start, range.end - range.start, SYNC_FILE_RANGE_WRITE | waits);
  }
  if (drops_cache_) drop(descriptor, range);
}

void PageCachePolicy::drop(int descriptor, Range range) const {
  const uint64_t last = (range.end + cpu::page_size() - 1) / cpu::page_size();
  uint64_t run_start = range.start / cpu::page_size();
  const auto end_run = [&](uint64_t end, uint64_t next_start) {
    if (end > run_start) {
      system_call(SYS_fadvise64, descriptor, run_start * cpu::page_size(), (end - run_start) * cpu::page_size(),
                  POSIX_FADV_DONTNEED);
    }
    run_start = next_start;
  };
  for (uint64_t page = run_start; page < std::min(last, old_pages_);) {
    const uint64_t word = chunks_ != nullptr ? chunks_[page / pages_per_chunk].absent[page % pages_per_chunk / 64] : 0;
    const bool is_uniform = (word == 0 || word == UINT64_MAX) && page % 64 == 0;
    const uint64_t next = is_uniform ? std::min(page + 64, old_pages_) : page + 1;
    if ((word >> (page % 64) & 1U) == 0) end_run(page, next);
    page = next;
  }
  end_run(last, last);
}

}  // namespace weir::guest
