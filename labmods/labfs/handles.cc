// The operations on an open file that move no data: closing, seeking and locking.
#include <unistd.h>

#include "operation.hpp"

namespace weir::labfs {

Task<int64_t> Operation::use_open_file() {
  if (request_.op != Op::close && request_.op != Op::seek && request_.op != Op::lock) co_return -EOPNOTSUPP;
  if (request_.op == Op::close && call_.option == uint32_t(files::Closing::descriptor)) {
    system_.lock_queue.withdraw(static_cast<uint64_t>(call_.first));
    system_.lock_queue.grant(system_.open_files);
    co_return 0;
  }
  // A file is closed just before the close is recorded, so a replayed close may find the file already closed.
  const bool is_replayed_close = request_.op == Op::close && request_.is_replayed;
  if (is_replayed_close && system_.open_files.find(call_.start.handle) == nullptr) co_return 0;
  OpenFile* file = nullptr;
  LABFS_TRY(system_.open_files.find_for(request_, call_.start.handle, file));
  if (request_.id.queue != 0) call_.lock.owner = request_.caller->pid;
  call_.lock.pid = request_.caller->pid;
  const bool hands_over = request_.op == Op::close && call_.option == uint32_t(files::Closing::handing_over);
  // A caller's own file has no locks, and the caller closes it by itself.
  if (CallerTable::has_handle(call_.start.handle) && request_.op != Op::seek && !hands_over) co_return -EBADF;
  if (request_.op == Op::close && !hands_over) co_return co_await close(*file);
  Node* node = nullptr;
  const Child which{file->node, 0};
  LABFS_TRY(co_await volume_.load(next_, which, node));
  if (hands_over) co_return co_await hand_over(*file, *node);
  if (request_.op == Op::lock) co_return lock(*file, *node);
  const bool seeks_extent =
      call_.option == uint32_t(files::Seeking::data) || call_.option == uint32_t(files::Seeking::hole);
  if (seeks_extent) LABFS_TRY(call_.first = co_await find_extent(*node));
  co_return seek(*file, *node);
}

Task<int64_t> Operation::close(OpenFile& file) {
  const uint64_t id = file.node;
  system_.open_files.unlock_process(id, call_.lock.owner);
  if (call_.option == uint32_t(files::Closing::file)) {
    system_.open_files.close(file);
    if (const Node* node = volume_.find(id)) system_.publisher.publish(*node);
  }
  system_.lock_queue.grant(system_.open_files, id);
  volume_.may_restart = false;
  if (system_.orphans.contains(id)) co_await remove_if_unused(system_, next_, id);
  co_return 0;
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
  // A holder may have gone unnoticed, and its lock is then the first waiter's.
  system_.lock_queue.grant(system_.open_files, node.id);
  int64_t result = system_.open_files.lock(file, wanted, is_test);
  system_.lock_queue.grant(system_.open_files, node.id);
  if (result == -EAGAIN && has_flag(files::flag::takes_ticket))
    result = system_.lock_queue.add(executor_.environment(), file, wanted, volume_.random_number());
  return result;
}

}  // namespace weir::labfs
