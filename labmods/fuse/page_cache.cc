#include "page_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <ctime>
#include <optional>
#include <ratio>
#include <tuple>
#include <utility>

namespace weir::fuse_door {
namespace {

/// Linux 5.10. Before it, `before_stat` could not keep a reply from the kernel's inode.
constexpr unsigned first_minor_version = 32;

using Time = std::pair<int64_t, int64_t>;

Time time_of(const auto& time) { return {time.tv_sec, time.tv_nsec}; }
auto rights_of(const struct stat& status) { return std::tuple{status.st_mode, status.st_uid, status.st_gid}; }

struct Contents {
  static Contents of(const struct stat& status) {
    return {time_of(status.st_mtim), time_of(status.st_ctim), static_cast<uint64_t>(status.st_size)};
  }
  /// Without AT_STATX_DONT_SYNC, NFS would flush the file.
  static std::optional<Contents> of(int descriptor) {
    struct statx status {};
    if (::statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) != 0) return {};
    return Contents{time_of(status.stx_mtime), time_of(status.stx_ctime), status.stx_size};
  }

  bool operator==(const Contents&) const = default;

  Time modified;
  Time changed;
  uint64_t size;
};

}  // namespace

struct PageCache::File {
  File(const struct stat& status, uint64_t count)
      : seen{Contents::of(status)},
        outside_changes{count},
        kernels_time{seen.modified},
        next_time{seen.modified},
        rights{rights_of(status)},
        size_at_stat{status.st_size} {}

  /// Threads may bring their attributes out of order, and the clock may be set back.
  void examine(const Contents& now, uint64_t count) {
    const bool is_later =
        own_changes == 0 && (now.changed > seen.changed || seen.changed.first > std::time(nullptr) + 1);
    const bool has_changed_outside =
        count != 0 ? count > outside_changes : is_later && (now.modified != seen.modified || now.size != seen.size);
    outside_changes = std::max(outside_changes, count);
    is_shared = is_shared || (has_changed_outside && opens > 0);
    // A new size from outside drops the pages anyway.
    const bool drops = is_shared ? has_changed_outside || now != seen : has_changed_outside && now.size != seen.size;
    if (drops) {
      next_time = now.modified;
      // As when `cp -p` brings back an earlier copy, or two appends fall in one tick. An append's size is no news to
      // the kernel, and older ones keep the page that it has passed by.
      if (is_shared && (next_time == kernels_time || next_time == seen.modified))
        next_time.second = (next_time.second + ++made_up_times) % std::nano::den;
    }
    if (is_later || has_changed_outside || drops) seen = now;
  }

  std::mutex mutex;
  Contents seen;
  uint64_t outside_changes;
  /// The time that the kernel's inode has, and the one that it is to get. While they differ, a drop is due.
  Time kernels_time;
  Time next_time;
  /// Each differs from those before it, since the kernel may have ignored any reply.
  int64_t made_up_times = 0;
  /// As the kernel was last told.
  std::tuple<mode_t, uid_t, gid_t> rights;
  off_t size_at_stat;
  Time changed_at_open{};
  size_t opens = 0;
  size_t own_changes = 0;

  // These hold until the last close.

  /// Some writes pass the pages by. The kernel then has to drop them after every change.
  bool is_shared = false;
  bool has_writer = false;
};

PageCache::OwnChange::OwnChange(PageCache& cache, uint64_t node, int descriptor)
    : file_{cache.find(node)}, descriptor_{descriptor} {
  if (!file_) return;
  const std::lock_guard lock{file_->mutex};
  if (file_->own_changes == 0 && !file_->is_shared) file_->examine(Contents::of(descriptor_).value_or(file_->seen), 0);
  ++file_->own_changes;
}

PageCache::OwnChange::~OwnChange() {
  if (!file_) return;
  const int error = errno;
  const std::lock_guard lock{file_->mutex};
  if (--file_->own_changes == 0 && !file_->is_shared) file_->seen = Contents::of(descriptor_).value_or(file_->seen);
  errno = error;
}

void PageCache::start(fuse_session* session, const fuse_conn_info& connection) {
  session_ = session;
  can_keep_times_ = connection.proto_minor >= first_minor_version;
}

std::shared_ptr<PageCache::File> PageCache::find(uint64_t node) {
  const std::lock_guard lock{mutex_};
  const auto found = files_.find(node);
  return found != files_.end() ? found->second : nullptr;
}

void PageCache::open(uint64_t node, const struct stat& status, uint64_t outside_changes, fuse_file_info& info) {
  if (!S_ISREG(status.st_mode)) return;
  // Through its pages, the kernel would split even a small append at a page's end. But a file that passes them by
  // cannot be mapped, so this is only for a write-only one.
  info.direct_io = (info.flags & (O_ACCMODE | O_APPEND)) == (O_WRONLY | O_APPEND) ? 1 : 0;
  std::unique_lock all{mutex_};
  const auto [entry, is_new] = files_.try_emplace(node);
  if (is_new) entry->second = std::make_shared<File>(status, outside_changes);
  const std::shared_ptr<File> file = entry->second;
  all.unlock();

  const std::lock_guard lock{file->mutex};
  const Contents now = Contents::of(status);
  file->examine(now, outside_changes);
  const bool is_unchanged = std::exchange(file->changed_at_open, now.changed) == now.changed && outside_changes != 0;
  const bool is_first = file->opens++ == 0;
  // With the file closed, no call holds a page, so this cannot wait for one. The kernel's own drop would come only
  // after the reply, when a later open may already be writing.
  if (is_first && !is_new && !is_unchanged) fuse_lowlevel_notify_inval_inode(session_, node, 0, 0);
  file->is_shared = file->is_shared || info.direct_io != 0 || !can_keep_times_;
  file->has_writer = file->has_writer || (info.flags & O_ACCMODE) != O_RDONLY;
  // Times do not show every change. So with no count, the pages are kept only where a drop could meet a write.
  info.keep_cache = is_first || (file->is_shared ? is_unchanged : outside_changes != 0 || file->has_writer) ? 1 : 0;
}

void PageCache::close(uint64_t node) {
  const std::shared_ptr<File> file = find(node);
  if (!file) return;
  const std::lock_guard lock{file->mutex};
  if (--file->opens > 0) return;
  file->is_shared = !can_keep_times_;
  file->has_writer = false;
}

void PageCache::forget(uint64_t node) {
  const std::lock_guard lock{mutex_};
  files_.erase(node);
}

void PageCache::examine(uint64_t node, const struct stat& status, uint64_t outside_changes) {
  const std::shared_ptr<File> file = find(node);
  if (!file) return;
  const std::lock_guard lock{file->mutex};
  file->examine(Contents::of(status), outside_changes);
}

void PageCache::adjust(uint64_t node, struct stat& status, Reply reply) {
  const std::shared_ptr<File> file = find(node);
  if (!file) return;
  const std::lock_guard lock{file->mutex};
  file->rights = rights_of(status);
  if (reply != Reply::to_setattr) file->kernels_time = file->next_time;
  status.st_mtim = {file->kernels_time.first, file->kernels_time.second};
}

void PageCache::before_stat(uint64_t node, const struct stat& status) {
  const std::shared_ptr<File> file = find(node);
  if (!file) return;
  const std::lock_guard lock{file->mutex};
  const Time time = time_of(status.st_mtim);
  const bool has_new_rights = std::exchange(file->rights, rights_of(status)) != rights_of(status);
  const bool has_new_size = std::exchange(file->size_at_stat, status.st_size) != status.st_size;
  file->is_shared = file->is_shared || (has_new_rights && file->opens > 0);
  // The kernel checks modes against its inode, and seeks to its end, so that must take such a reply.
  if (time == file->next_time || has_new_rights || (has_new_size && file->is_shared) || !can_keep_times_) {
    // A new time makes any drop that is due.
    if (std::exchange(file->kernels_time, time) != time) file->next_time = time;
  } else {
    // After this notice, which touches no page, the kernel takes the reply for outdated: it hands it to the program,
    // but leaves its inode alone.
    fuse_lowlevel_notify_inval_inode(session_, node, -1, 0);
  }
}

}  // namespace weir::fuse_door
