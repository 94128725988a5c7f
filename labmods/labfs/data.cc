// File data. A missing block, or the rest of a short block, reads as zeroes. No block extends past the end of its file.
#include <fcntl.h>
#include <unistd.h>

#include "operation.hpp"

namespace weir::labfs {
namespace {

constexpr uint64_t largest_file = files::largest_file;

}  // namespace

int64_t Operation::plan_read(const Node& node, uint64_t offset) {
  const uint64_t size = std::min<uint64_t>(request_.data.size(), node.size - std::min(offset, node.size));
  const bool publishes = system_.publisher.takes_data(request_, node);
  if (publishes) system_.publisher.publish(node);
  follow_up = {false, node.id, offset, request_.data.first(size), node.version, publishes};
  return static_cast<int64_t>(size);
}

Task<int64_t> Operation::transfer() {
  OpenFile* file = nullptr;
  LABFS_TRY(system_.open_files.find_for(request_, request_.argument, file));
  // Let the kernel read a write-only file: it reads a page in order to complete a partial write to that page.
  if (!(request_.op == Op::read ? may_read(*file) || is_from_kernel() : may_write(*file))) {
    co_return -EBADF;
  }
  Node* node = volume_.find(file->node);
  const Child which{file->node, 0};
  if (node == nullptr) LABFS_TRY(co_await volume_.load(next_, which, node));
  if (node->is_damaged) co_return -EBADMSG;
  if (node->is_directory()) co_return -EISDIR;
  if (must_go_through_kernel(node, file->directory)) co_return files::goes_through_kernel;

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
  const uint64_t all = volume_.blocks_in(node.size);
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

/// Fills `room` with the start of a block. Returns how many of those bytes are stored.
Task<int64_t> Operation::read_to_change(const Node& node, uint64_t block, std::span<std::byte> room) {
  std::optional<std::span<const std::byte>> value = system_.publisher.find_block(node, block);
  for (const FetchedBlock& each : fetched_) {
    if (each.version == node.version && each.block == block) value = each.value.bytes();
  }
  if (value) {
    files::copy_from_block(*value, 0, room);
    co_return static_cast<int64_t>(std::min(value->size(), room.size()));
  }
  if (volume_.may_restart && !volume_.has_changes()) {
    fetched_.push_back({node.id, node.version, block});
    co_return restarts;
  }
  const Key key = Key::of_block(node.id, block);
  int64_t size = co_await next_.get(key.text(), room);
  if (size == -ENOENT) size = 0;
  if (size >= 0) std::ranges::fill(room.subspan(static_cast<size_t>(size)), std::byte{});
  co_return size;
}

Task<int64_t> Operation::write(Node& node, uint64_t offset, std::span<const std::byte> data) {
  const uint64_t block_size = volume_.block_size;
  const uint64_t end = offset + data.size();
  const uint64_t first = offset / block_size;
  const uint64_t end_block = data.empty() ? first : volume_.blocks_in(end);
  int64_t replaced = 0;
  if (first * block_size < node.size) replaced = co_await count_blocks(node, first, end_block);
  if (replaced < 0) co_return replaced;

  const auto part_of = [&](uint64_t block) {
    const uint64_t from = std::max(offset, block * block_size);
    return data.subspan(from - offset, std::min(end, (block + 1) * block_size) - from);
  };
  // Only the first and the last block can keep some of their bytes. Both are read before anything is changed.
  std::array<kv::Buffer, 2> merged;
  for (size_t edge = 0; edge < std::min<uint64_t>(merged.size(), end_block - first); ++edge) {
    const uint64_t block = edge == 0 ? first : end_block - 1;
    const uint64_t start = block * block_size;
    const uint64_t skipped = offset - std::min(offset, start);
    const uint64_t earlier_size = replaced == 0 ? 0 : std::min(block_size, node.size - std::min(start, node.size));
    if (skipped == 0 && part_of(block).size() >= earlier_size) continue;
    merged.at(edge) = kv::Buffer{std::max(earlier_size, skipped + part_of(block).size())};
    const std::span bytes = merged.at(edge).bytes();
    if (earlier_size > 0) LABFS_TRY(co_await read_to_change(node, block, bytes.first(earlier_size)));
    if (skipped > earlier_size) std::ranges::fill(bytes.first(skipped).subspan(earlier_size), std::byte{});
  }
  // The kernel keeps what is written through it in its own pages.
  const bool is_kept = !is_from_kernel() && system_.publisher.takes_data(request_, node);
  for (uint64_t block = first; block < end_block; ++block) {
    const Key key = Key::of_block(node.id, block);
    const std::span part = part_of(block);
    kv::Buffer& whole = merged.at(block == first ? 0 : 1);
    if (whole.size() == 0 || (block != first && block != end_block - 1)) {
      system_.publisher.note_block(node, block, part, part, is_kept);
      volume_.put(key.text(), part);
      continue;
    }
    const std::span written = whole.bytes().subspan(block == first ? offset % block_size : 0, part.size());
    std::copy_n(part.data(), part.size(), written.data());
    system_.publisher.note_block(node, block, whole.bytes(), written, is_kept);
    volume_.put(key.text(), std::move(whole));
  }
  touch(node, true);
  node.blocks += end_block - first - static_cast<uint64_t>(replaced);
  node.size = std::max(node.size, end);
  if (request_.caller->user != 0) node.drop_privileges();
  co_return 0;
}

Task<int64_t> Operation::truncate(Node& node, uint64_t size) {
  const uint64_t block_size = volume_.block_size;
  const uint64_t kept_blocks = volume_.blocks_in(size);
  int64_t dropped = static_cast<int64_t>(node.blocks);
  if (size > 0) dropped = co_await count_blocks(node, kept_blocks, UINT64_MAX);
  if (dropped < 0) co_return dropped;
  if (size < node.size && size % block_size != 0) {
    const Key key = Key::of_block(node.id, size / block_size);
    kv::Buffer head{size % block_size};
    const int64_t kept = co_await read_to_change(node, size / block_size, head.bytes());
    if (kept < 0) co_return kept;
    if (kept == std::ssize(head.bytes())) volume_.put(key.text(), std::move(head));
  }
  if (dropped > 0) volume_.erase_onward(Key::of_block(node.id, kept_blocks).text(), Key::part_size);
  touch(node, true);
  if (size < node.size) volume_.renew_contents(node);
  node.blocks -= static_cast<uint64_t>(dropped);
  node.size = size;
  if (request_.caller->user != 0) node.drop_privileges();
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

}  // namespace weir::labfs
