#include "block_reads.hpp"

namespace weir::labfs {
namespace {

/// Enough to keep a device busy, and few enough to bound the memory that transforms use for one read.
constexpr uint64_t most_blocks_in_flight = 64;

}  // namespace

BlockReads::BlockReads(FileSystem& system, Next next, const FollowUp& wanted)
    : system_{system}, next_{next}, rest_{wanted} {
  const uint64_t most = std::max(most_blocks_in_flight, system.volume.blocks_in((1_MiB).count)) + 1;
  for (uint64_t count = 0; count < most && !rest_.room.empty(); ++count) readers_.start(read_some());
}

const Node* BlockReads::unchanged_node() const {
  const Node* node = system_.volume.find(rest_.node);
  return node != nullptr && node->version == rest_.version ? node : nullptr;
}

/// Reads blocks from the front of the rest until none is left. Several of these tasks run at once.
Task<int64_t> BlockReads::read_some() {
  const uint64_t block_size = system_.volume.block_size;
  while (!rest_.room.empty()) {
    const uint64_t block = rest_.offset / block_size;
    const uint64_t skipped = rest_.offset % block_size;
    const std::span part = rest_.room.first(std::min<uint64_t>(rest_.room.size(), block_size - skipped));
    rest_.offset += part.size();
    rest_.room = rest_.room.subspan(part.size());
    const Node* node = unchanged_node();
    if (const auto cached = node != nullptr ? system_.publisher.find_block(*node, block) : std::nullopt) {
      files::copy_from_block(*cached, skipped, part);
      continue;
    }
    // The cache takes only whole blocks.
    const uint64_t whole_size =
        node != nullptr && rest_.publishes ? std::min(block_size, node->size - block * block_size) : 0;
    const kv::Buffer whole = part.size() < whole_size ? kv::Buffer{whole_size} : kv::Buffer{};
    const bool is_direct = whole.size() == 0;
    const std::span room = is_direct ? part : whole.bytes();
    const Key key = Key::of_block(rest_.node, block);
    const int64_t size = co_await next_.get(key.text(), room, is_direct ? skipped : 0);
    if (size < 0 && size != -ENOENT) co_return size;
    const std::span value = room.first(static_cast<size_t>(std::max<int64_t>(size, 0)));
    if (whole_size > 0 && (node = unchanged_node()) != nullptr) system_.publisher.publish_block(*node, block, value);
    if (is_direct) {
      std::ranges::fill(part.subspan(value.size()), std::byte{});
    } else {
      files::copy_from_block(value, skipped, part);
    }
  }
  co_return 0;
}

}  // namespace weir::labfs
