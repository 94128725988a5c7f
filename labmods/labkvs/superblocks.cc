// Finds a store on a device, or formats a new store.
#include <fmt/core.h>

#include <algorithm>
#include <weir/quantity.hpp>
#include <weir/stack_environment.hpp>

#include "recovery.hpp"

namespace weir::labkvs {
namespace {

/// Partition tables, file systems and volume managers all put signatures within this distance of a device's ends.
constexpr uint64_t margin = (1_MiB).count;

bool is_zero(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

/// Returns 1 if the device is empty. Segments left by an old store that was wiped at both ends count as empty.
Task<int64_t> is_empty(Next next, const Superblock& wanted, uint64_t device_size) {
  const Blocks blocks{margin};
  const std::array<uint64_t, 2> ends{0, round_down(device_size, block_size) - margin};
  for (const uint64_t offset : ends) {
    const int64_t error = co_await read_exactly(next, offset, blocks.bytes());
    if (error < 0 || !is_zero(blocks.bytes())) co_return error;
  }
  const std::span first = blocks.bytes().first(block_size);
  const uint32_t step = std::max(wanted.segment_count / 256, 1U);
  for (uint32_t segment = 1; segment < wanted.segment_count; segment += step) {
    const int64_t error = co_await read_exactly(next, segment * wanted.segment_size, first);
    Head head;
    std::memcpy(&head, first.data(), sizeof head);
    if (error < 0 || !(is_zero(first) || head.magic == Head::own_magic)) co_return error;
  }
  co_return 1;
}

Task<Result<Superblock>> format(Executor& executor, bool may_format) {
  const Next next{executor};
  const uint64_t size = executor.device().size.count;
  Superblock made = Superblock::for_device(size);
  const int64_t empty = co_await is_empty(next, made, size);
  if (empty < 0) co_return device_failure("use its device", empty);
  if (empty == 0) {
    co_return fail(
        "the device holds something that is not a labkvs store, and is left as it is; only an empty one is "
        "formatted");
  }
  if (!may_format) co_return fail("the device is empty: it holds no store");
  const int64_t error = co_await write_superblocks(next, made);
  if (error < 0) co_return device_failure("use its device", error);
  if (executor.device().identity != 0)
    executor.say(fmt::format("made a new store, of {}", to_text(Bytes{made.size()})));
  co_return made;
}

}  // namespace

Task<int64_t> read_exactly(Next next, uint64_t offset, std::span<std::byte> room) {
  const int64_t moved = co_await next.read(offset, room);
  co_return moved == std::ssize(room) ? 0 : (moved < 0 ? moved : -EIO);
}

Task<int64_t> write_superblocks(Next next, Superblock& superblock) {
  ++superblock.generation;
  superblock.checksum = superblock.own_checksum();
  const Blocks block{block_size};
  std::ranges::fill(block.bytes(), std::byte{});
  std::memcpy(block.bytes().data(), &superblock, sizeof superblock);
  for (uint64_t copy = 0; copy < 2; ++copy) {
    int64_t result = co_await next.write(copy * block_size, block.bytes());
    if (result == block_size) result = co_await next.sync();
    if (result != 0) co_return result < 0 ? result : -EIO;
  }
  co_return 0;
}

Task<Result<Superblock>> find_superblock(Executor& executor, bool may_format, kv::Usage& findings) {
  const Geometry device = executor.device();
  if (device.size.count < smallest_device) {
    co_return fail(fmt::format("labkvs needs a device of at least {}, and this one has {}",
                               to_text(Bytes{smallest_device}), to_text(device.size)));
  }
  if (device.alignment.count > block_size || device.largest_request < 1_MiB) {
    co_return fail("labkvs needs a device that takes requests of 1 MiB, aligned to 4 KiB");
  }
  const Blocks blocks{2 * block_size};
  const int64_t error = co_await read_exactly(Next{executor}, 0, blocks.bytes());
  if (error < 0) co_return device_failure("use its device", error);

  std::optional<Superblock> newest;
  bool has_magic = false;
  for (uint64_t offset = 0; offset < blocks.bytes().size(); offset += block_size) {
    Superblock copy;
    std::memcpy(&copy, &blocks.bytes()[offset], sizeof copy);
    has_magic = has_magic || copy.magic == Superblock::own_magic;
    const auto is_right = [&] { return copy.magic == Superblock::own_magic && copy.checksum == copy.own_checksum(); };
    if (!is_right() && repair_one_bit(std::as_writable_bytes(std::span{&copy, 1}), is_right)) ++findings.repaired_bits;
    if (is_right() && (!newest || copy.generation > newest->generation)) newest = copy;
  }
  if (!has_magic && !newest) co_return co_await format(executor, may_format);
  if (newest && (newest->version < first_version || newest->version > latest_version)) {
    co_return fail(fmt::format("the store is of version {}, and this Weir reads versions {} and {}", newest->version,
                               first_version, latest_version));
  }
  if (!newest || !newest->is_sane()) co_return fail("the store is damaged: neither of its superblocks can be read");
  if (newest->size() > device.size.count) {
    co_return fail(fmt::format(
        "the store has {0}, but its device only {1}; a store cannot shrink, so give a `size` of at least {0}",
        to_text(Bytes{newest->size()}), to_text(device.size)));
  }
  // A crash may have torn the second copy, and the next change overwrites the first copy first.
  const std::span first = blocks.bytes().first(block_size);
  if (!executor.environment().is_inspected && std::memcmp(first.data(), &*newest, sizeof *newest) == 0 &&
      std::memcmp(&blocks.bytes()[block_size], &*newest, sizeof *newest) != 0) {
    int64_t result = co_await Next{executor}.sync();
    if (result == 0) result = co_await write_exactly(Next{executor}, block_size, first);
    if (result == 0) result = co_await Next{executor}.sync();
    if (result < 0) co_return device_failure("write to its device", result);
  }
  co_return *newest;
}

}  // namespace weir::labkvs
