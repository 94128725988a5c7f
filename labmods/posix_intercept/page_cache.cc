#include "page_cache.hpp"

#include <unistd.h>

#include "files.hpp"
#include "governed_call.hpp"
#include "guest/door/page_cache_policy.hpp"
#include "paths.hpp"

namespace weir::intercept {
namespace {

struct Entry {
  /// A call that finds the entry taken skips it rather than wait. Closing the file makes up for that.
  std::atomic<bool> is_taken = false;
  int descriptor = 0;
  guest::PageCachePolicy policy;
};

constinit std::array<Entry, 1024> entries;
WEIR_USED_AT_START constinit std::atomic<bool> has_entries{false};

template <class Use>
void with_entry(int descriptor, Use use) {
  Entry& entry = entries[static_cast<unsigned>(descriptor) % entries.size()];
  if (is_in_vfork_child() || is_confined() || entry.is_taken.exchange(true, std::memory_order_acquire)) return;
  use(entry);
  entry.is_taken.store(false, std::memory_order_release);
}

[[gnu::destructor]] void manage_cache_before_exit() {
  if (!has_entries) return;
  for (const Entry& entry : entries) {
    if (entry.policy.is_in_use()) manage_cache_before_close(entry.descriptor);
  }
}

/// The bytes that a regular file takes on its device, if `op` could free them; else 0.
uint64_t bytes_held(Op op, const Target& target) {
  struct stat status {};
  const int flags = op == Op::unlink ? AT_SYMLINK_NOFOLLOW : 0;
  const char* path = target.path != nullptr ? target.path : "";
  if (!guest::status_at(target.descriptor, path, status, guest::Freshness::current_size, flags) ||
      !S_ISREG(status.st_mode))
    return 0;
  return op == Op::unlink && status.st_nlink > 1 ? 0 : static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
}

}  // namespace

bool manages_page_cache() { return runtimes.any(&guest::Link::writes_back) || runtimes.any(&guest::Link::drops_cache); }

void manage_cache_before_transfer(int descriptor, Op op, off_t offset, size_t size) {
  if (op == Op::read && !runtimes.any(&guest::Link::drops_cache)) return;
  with_entry(descriptor, [&](Entry& entry) {
    struct stat status {};
    if (!guest::status_of(descriptor, status)) return;
    if (op == Op::write && (system_call(SYS_fcntl, descriptor, F_GETFL) & O_APPEND) != 0) offset = status.st_size;
    if (offset < 0) offset = system_call(SYS_lseek, descriptor, 0, SEEK_CUR);
    if (offset < 0) return;
    if (entry.descriptor != descriptor) entry.policy.finish(std::exchange(entry.descriptor, descriptor));
    has_entries = true;
    entry.policy.note(descriptor, status, op, static_cast<uint64_t>(offset), size,
                      runtimes.any(&guest::Link::drops_cache));
  });
}

int manage_cache_before_close(int descriptor) {
  if (!has_entries.load(std::memory_order_relaxed)) return descriptor;
  with_entry(descriptor, [&](Entry& entry) {
    if (entry.descriptor == descriptor) entry.policy.finish(descriptor);
  });
  return descriptor;
}

[[gnu::noinline]] long charge_freed_bytes(Op op, const Target& target, FunctionRef<long()> call) {
  const uint64_t before = is_confined() ? 0 : bytes_held(op, target);
  const long result = call();
  const uint64_t after = before > 0 && result == 0 && op == Op::truncate ? bytes_held(op, target) : 0;
  if (result != 0 || after >= before) return result;
  guest::PathText path;
  if (target.path == nullptr) {
    path << FileLookup{target.descriptor}.path();
  } else {
    resolve_path(target.descriptor, target.path, op == Op::unlink ? Follow::directories : Follow::all, path);
  }
  charge_path(path.view(), Op::write, {.bytes = Bytes{before - after}});
  return result;
}

[[gnu::noinline]] int charge_path(std::string_view path, Op op, Cost cost, StopCheck stop) {
  CallOn<1> call{{Side{path, op}}, cost.bytes, stop};
  if (call.admit(cost) == GovernedCall::Outcome::granted) {
    call.finish(static_cast<int64_t>(cost.bytes.count),
                cost.calls > 0 ? GovernedCall::Ending::untimed : GovernedCall::Ending::nominal);
  }
  return call.refusal();
}

}  // namespace weir::intercept
