#include "page_cache.hpp"

#include "guest/door/page_cache_policy.hpp"
#include "guest/shared/machine_clock.hpp"
#include "leader_followers.hpp"

namespace weir::supervisor {
namespace {

/// Each holds a descriptor, and a backup goes through many small files in a moment.
constexpr size_t most_files = 256;

struct TrackedFile {
  TrackedFile() = default;
  TrackedFile(const TrackedFile&) = delete;
  TrackedFile& operator=(const TrackedFile&) = delete;
  ~TrackedFile() { policy.finish(descriptor.get()); }

  Instant used_at{};
  std::mutex mutex;
  ScopedDescriptor descriptor{-EBADF};
  guest::PageCachePolicy policy;
};

using Files = std::map<std::pair<dev_t, ino_t>, std::shared_ptr<TrackedFile>>;

std::mutex files_mutex;
Files files;

std::shared_ptr<TrackedFile> entry_for(const struct stat& status) {
  // Declared before the lock, so that the evicted file is finished after the lock is released.
  Files::node_type oldest;
  const std::scoped_lock lock{files_mutex};
  if (files.size() >= most_files) {
    oldest = files.extract(std::ranges::min_element(files, {}, [](const auto& each) { return each.second->used_at; }));
  }
  std::shared_ptr<TrackedFile>& entry = files[{status.st_dev, status.st_ino}];
  if (entry == nullptr) entry = std::make_shared<TrackedFile>();
  entry->used_at = machine_clock().now();
  return entry;
}

}  // namespace

void manage_cache_before_transfer(Task& task, int descriptor, Op op, int64_t offset, uint64_t size, bool writes_back) {
  const bool drops_cache = task.any(&guest::Link::drops_cache);
  const bool is_wanted = drops_cache || (op == Op::write && (writes_back || task.any(&guest::Link::writes_back)));
  if (!is_wanted || size == 0) return;
  const OpenFile file = task.file(descriptor).value_or(OpenFile{});
  if (!file.is_regular() || !task.attachment().stacks.governs(file.path)) return;
  const FilePosition position = task.position(descriptor);
  if (op == Op::write && (position.flags & O_APPEND) != 0) offset = file.status.st_size;
  if (offset < 0) offset = position.offset;

  before_blocking();
  const std::shared_ptr<TrackedFile> entry = entry_for(file.status);
  const std::scoped_lock lock{entry->mutex};
  // Opened anew: a copy would keep the program's flock, and its file busy for exec.
  if (!entry->descriptor) {
    entry->descriptor = guest::open_scoped(task.route_to(descriptor, "").c_str(), O_RDONLY | O_NONBLOCK);
  }
  entry->policy.note(entry->descriptor.get(), file.status, op, static_cast<uint64_t>(offset), size, drops_cache);
}

void finish_files_idle_since(Instant time) {
  Files idle;
  const std::scoped_lock lock{files_mutex};
  for (auto next = files.begin(); next != files.end();) {
    const auto entry = next++;
    if (entry->second->used_at < time) idle.insert(files.extract(entry));
  }
}

}  // namespace weir::supervisor
