// File data, and the operations on an open file. A missing block, or the rest of a short block, reads as zeroes. No
// block extends past the end of its file.
#include <fcntl.h>
#include <unistd.h>

#include "operation.hpp"

namespace weir::labfs {
namespace {

constexpr uint64_t largest_file = files::largest_file;
/// Enough to keep a device busy, and few enough to bound the memory that transforms use for one read.
constexpr int most_blocks_in_flight = 64;

bool may_read(const OpenFile& file) { return (file.flags & O_PATH) == 0 && (file.flags & O_ACCMODE) % 2 == O_RDONLY; }
bool may_write(const OpenFile& file) {
  return (file.flags & O_ACCMODE) == O_WRONLY || (file.flags & O_ACCMODE) == O_RDWR;
}

/// Reads blocks from the front of `rest` until none is left. Several of these tasks share one `rest`.
Task<int64_t> read_some(Next next, uint64_t block_size, FollowUp& rest) {
  while (!rest.room.empty()) {
    const uint64_t skipped = rest.offset % block_size;
    const std::span part = rest.room.first(std::min<uint64_t>(rest.room.size(), block_size - skipped));
    const Key key = Key::of_block(rest.node, rest.offset / block_size);
    rest.offset += part.size();
    rest.room = rest.room.subspan(part.size());
    const int64_t size = co_await next.get(key.text(), part, skipped);
    if (size < 0 && size != -ENOENT) co_return size;
    std::ranges::fill(part.subspan(static_cast<size_t>(std::max<int64_t>(size, 0))), std::byte{});
  }
  co_return 0;
}

}  // namespace

Task<int64_t> read_blocks(Next next, uint64_t block_size, FollowUp follow_up) {
  TaskGroup readers;
  for (int count = 0; count < most_blocks_in_flight && !follow_up.room.empty(); ++count) {
    readers.start(read_some(next, block_size, follow_up));
  }
  co_return co_await readers.all_ended();
}

int64_t Operation::plan_read(const Node& node, uint64_t offset) {
  const uint64_t size = std::min<uint64_t>(request_.data.size(), node.size - std::min(offset, node.size));
  follow_up = {false, node.id, offset, request_.data.first(size)};
  return static_cast<int64_t>(size);
}

Task<int64_t> Operation::transfer() {
  OpenFile* file = nullptr;
  LABFS_TRY(system_.open_files.find_for(request_, request_.argument, file));
  // Let the kernel read a write-only file: it reads a page in order to complete a partial write to that page.
  if (!(request_.op == Op::read ? may_read(*file) || file->liveness_lock == 0 : may_write(*file))) {
    co_return -EBADF;
  }
  Node* node = volume_.find(file->node);
  const Child which{file->node, 0};
  if (node == nullptr) LABFS_TRY(co_await volume_.load(next_, which, node));
  if (node->is_damaged) co_return -EBADMSG;
  if (node->is_directory()) co_return -EISDIR;

  uint64_t offset = request_.offset;
  if (offset == files::at_position) {
    offset = position_before(*file);
    moved_ = file;
  } else if (offset > INT64_MAX) {
    co_return -EINVAL;
  }
  int64_t size = 0;
  if (request_.op == Op::read) {
    size = plan_read(*node, offset);
  } else if (!request_.data.empty()) {
    const bool appends = (file->flags & O_APPEND) != 0 || (request_.flags & files::flag::append) != 0;
    size = static_cast<int64_t>(std::min(request_.data.size(), files::largest_transfer));
    // A synced append is answered late, so another append may have followed it before it is replayed.
    const bool is_done = appends && (was_done_to(node) || position_before(*file) != file->position);
    if (appends) offset = node->size - (is_done ? size : 0);
    if (offset + size > largest_file) co_return -EFBIG;
    if (!is_done) LABFS_TRY(co_await write(*node, offset, request_.data.first(size)));
    follow_up.syncs = (file->flags & O_DSYNC) != 0 || (request_.flags & files::flag::durable) != 0;
  }
  moved_to_ = offset + size;
  co_return size;
}

/// Counts the stored blocks from `first` up to but excluding `end`.
Task<int64_t> Operation::count_blocks(const Node& node, uint64_t first, uint64_t end) {
  const uint64_t all = (node.size + volume_.block_size - 1) / volume_.block_size;
  end = std::min(end, all);
  if (first >= end || node.blocks == 0) co_return 0;
  if (node.blocks == all) co_return static_cast<int64_t>(end - first);
  int64_t count = 0;
  const Key limit = Key::of_block(node.id, end);
  const Volume::Visit visit = [&](std::string_view key) { return key < limit.text() && ++count > 0; };
  const Key before = first == 0 ? Key{node.id, Key::Part::block} : Key::of_block(node.id, first - 1);
  // List by the longest prefix that the range's keys share, so that a small write lists few keys.
  const Key last = Key::of_block(node.id, end - 1);
  const Key start = Key::of_block(node.id, first);
  const auto shared = std::ranges::mismatch(start.text(), last.text()).in1 - start.text().begin();
  LABFS_TRY(co_await Volume::list(next_, start.text().substr(0, static_cast<size_t>(shared)), before.text(), visit));
  co_return count;
}

Task<int64_t> Operation::write(Node& node, uint64_t offset, std::span<const std::byte> data) {
  const uint64_t block_size = volume_.block_size;
  const uint64_t end = offset + data.size();
  const uint64_t first = offset / block_size;
  const uint64_t end_block = data.empty() ? first : (end + block_size - 1) / block_size;
  int64_t replaced = 0;
  if (first * block_size < node.size) replaced = co_await count_blocks(node, first, end_block);
  if (replaced < 0) co_return replaced;

  for (uint64_t block = first; block < end_block; ++block) {
    const uint64_t start = block * block_size;
    const uint64_t from = std::max(offset, start);
    const std::span part = data.subspan(from - offset, std::min(end, start + block_size) - from);
    const uint64_t earlier_size = replaced == 0 ? 0 : std::min(block_size, node.size - std::min(start, node.size));
    const Key key = Key::of_block(node.id, block);
    if (from == start && part.size() >= earlier_size) {
      volume_.put(key.text(), part);
      continue;
    }
    kv::Buffer merged{std::max(earlier_size, from - start + part.size())};
    int64_t kept = 0;
    if (earlier_size > 0) kept = co_await next_.get(key.text(), merged.bytes());
    if (kept < 0 && kept != -ENOENT) co_return kept;
    std::ranges::fill(merged.bytes().subspan(static_cast<size_t>(std::max<int64_t>(kept, 0))), std::byte{});
    std::copy_n(part.data(), part.size(), merged.data() + (from - start));
    volume_.put(key.text(), std::move(merged));
  }
  touch(node, true);
  node.blocks += end_block - first - static_cast<uint64_t>(replaced);
  node.size = std::max(node.size, end);
  if (request_.caller->user != 0) node.drop_privileges();
  co_return 0;
}

Task<int64_t> Operation::truncate(Node& node, uint64_t size) {
  const uint64_t block_size = volume_.block_size;
  const uint64_t kept_blocks = (size + block_size - 1) / block_size;
  int64_t dropped = static_cast<int64_t>(node.blocks);
  if (size > 0) dropped = co_await count_blocks(node, kept_blocks, UINT64_MAX);
  if (dropped < 0) co_return dropped;
  if (size < node.size && size % block_size != 0) {
    const Key key = Key::of_block(node.id, size / block_size);
    kv::Buffer head{size % block_size};
    const int64_t kept = co_await next_.get(key.text(), head.bytes());
    if (kept < 0 && kept != -ENOENT) co_return kept;
    if (kept == std::ssize(head.bytes())) volume_.put(key.text(), std::move(head));
  }
  if (dropped > 0) volume_.erase_onward(Key::of_block(node.id, kept_blocks).text(), Key::part_size);
  touch(node, true);
  node.blocks -= static_cast<uint64_t>(dropped);
  node.size = size;
  co_return 0;
}

/// A log-structured store cannot reserve space, so fallocate only makes a file longer.
Task<int64_t> Operation::resize() {
  const bool allocates = request_.op == Op::fallocate;
  if (call_.first < 0 || (allocates && call_.second <= 0)) co_return -EINVAL;
  if (allocates && (call_.option & ~uint32_t{FALLOC_FL_KEEP_SIZE}) != 0) co_return -EOPNOTSUPP;
  Place place;
  LABFS_TRY(co_await find_existing(place));
  Node& node = *place.node;
  const OpenFile* file = system_.open_files.find(call_.start.handle);
  const bool is_by_handle = file != nullptr && file->node == node.id;
  if (is_by_handle && !may_write(*file)) co_return allocates || (file->flags & O_PATH) != 0 ? -EBADF : -EINVAL;
  if (!S_ISREG(node.mode)) co_return node.is_directory() ? -EISDIR : -EINVAL;
  if (!is_by_handle) LABFS_TRY(may_access(node, W_OK));
  const uint64_t size = static_cast<uint64_t>(call_.first) + static_cast<uint64_t>(allocates ? call_.second : 0);
  if (size > largest_file) co_return -EFBIG;
  if (!allocates || (size > node.size && call_.option == 0)) LABFS_TRY(co_await truncate(node, size));
  call_.status = status_of(node);
  co_return 0;
}

Task<int64_t> Operation::use_open_file() {
  if (request_.op != Op::close && request_.op != Op::seek && request_.op != Op::lock) co_return -EOPNOTSUPP;
  // A file is closed just before the close is recorded, so a replayed close may find the file already closed.
  const bool is_replayed_close = request_.op == Op::close && request_.is_replayed;
  if (is_replayed_close && system_.open_files.find(call_.start.handle) == nullptr) co_return 0;
  OpenFile* file = nullptr;
  LABFS_TRY(system_.open_files.find_for(request_, call_.start.handle, file));
  if (request_.id.queue != 0) call_.lock.owner = request_.caller->pid;
  call_.lock.pid = request_.caller->pid;
  if (request_.op == Op::close) {
    const uint64_t id = file->node;
    system_.open_files.unlock_process(id, call_.lock.owner);
    if (call_.option == uint32_t(files::Closing::file)) system_.open_files.close(*file);
    if (system_.orphans.contains(id)) co_await remove_if_unused(system_, next_, id);
    co_return 0;
  }
  Node* node = nullptr;
  const Child which{file->node, 0};
  LABFS_TRY(co_await volume_.load(next_, which, node));
  if (request_.op == Op::lock) co_return lock(*file, *node);
  const bool seeks_extent =
      call_.option == uint32_t(files::Seeking::data) || call_.option == uint32_t(files::Seeking::hole);
  if (seeks_extent) LABFS_TRY(call_.first = co_await find_extent(*node));
  co_return seek(*file, *node);
}

/// For SEEK_DATA and SEEK_HOLE, with the granularity of a block.
Task<int64_t> Operation::find_extent(const Node& node) {
  const auto offset = static_cast<uint64_t>(call_.first);
  if (offset >= node.size) co_return -ENXIO;
  const bool wants_data = call_.option == uint32_t(files::Seeking::data);
  if (node.blocks * volume_.block_size >= node.size) co_return static_cast<int64_t>(wants_data ? offset : node.size);
  uint64_t block = offset / volume_.block_size;
  bool has_data = false;
  const Volume::Visit visit = [&](std::string_view key) {
    const uint64_t stored = Key::number_in(key.substr(Key::part_size));
    has_data = true;
    if (wants_data) block = stored;
    return !wants_data && stored == block && ++block > 0;
  };
  const Key prefix{node.id, Key::Part::block};
  const Key before = block == 0 ? prefix : Key::of_block(node.id, block - 1);
  LABFS_TRY(co_await Volume::list(next_, prefix.text(), before.text(), visit));
  co_return wants_data && !has_data ? -ENXIO
                                    : static_cast<int64_t>(std::clamp(block * volume_.block_size, offset, node.size));
}

int64_t Operation::seek(OpenFile& file, const Node& node) {
  using files::Seeking;
  constexpr uint32_t settable = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;
  if (call_.option > uint32_t(Seeking::set_flags)) return -EINVAL;
  const auto how = static_cast<Seeking>(call_.option);
  if (how == Seeking::get_flags) return file.flags;
  if ((file.flags & O_PATH) != 0) return -EBADF;
  if (how == Seeking::set_flags) {
    file.flags = (file.flags & ~settable) | (static_cast<uint32_t>(call_.first) & settable);
    return 0;
  }
  const auto size = static_cast<int64_t>(node.size);
  const auto current = static_cast<int64_t>(position_before(file));
  const int64_t origin = how == Seeking::current ? current : (how == Seeking::end ? size : 0);
  int64_t position = 0;
  if (__builtin_add_overflow(origin, call_.first, &position)) return -EINVAL;
  if (position < 0 || position > files::largest_file) return -EINVAL;
  moved_ = &file;
  moved_to_ = static_cast<uint64_t>(position);
  return position;
}

int64_t Operation::lock(const OpenFile& file, const Node& node) {
  using Family = files::Lock::Family;
  files::Lock& wanted = call_.lock;
  const bool is_test = call_.option != 0;
  if ((file.flags & O_PATH) != 0) return -EBADF;
  if (wanted.type > F_UNLCK || wanted.whence > SEEK_END || wanted.family > Family::flock) return -EINVAL;
  const uint64_t origin = wanted.whence == SEEK_SET ? 0 : (wanted.whence == SEEK_CUR ? file.position : node.size);
  if (__builtin_add_overflow(wanted.start, origin, &wanted.start)) return -EOVERFLOW;
  if (wanted.start < 0 || wanted.start + std::min<int64_t>(wanted.length, 0) < 0) return -EINVAL;
  if (wanted.length < 0) {
    wanted.start += wanted.length;
    wanted.length = -wanted.length;
  }
  if (wanted.length - 1 > INT64_MAX - wanted.start) return -EOVERFLOW;
  if (!is_test && wanted.family != Family::flock && wanted.type != F_UNLCK &&
      !(wanted.type == F_RDLCK ? may_read(file) : may_write(file))) {
    return -EBADF;
  }
  return system_.open_files.lock(file, wanted, is_test);
}

}  // namespace weir::labfs
