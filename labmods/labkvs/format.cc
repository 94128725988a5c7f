#include "format.hpp"

#include <sys/random.h>
#include <xxhash.h>
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

namespace weir::labkvs {
namespace {

constexpr uint64_t smallest_segment = uint64_t{128} << 10U;
/// Bounded, because mounting reads the first block of every segment.
constexpr uint64_t most_segments = 16384;
/// For a store that grows in steps that are too small to merge its segments.
constexpr uint64_t most_grown_segments = 1U << 20U;

}  // namespace

uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t Superblock::segment_size_for(uint64_t device_size) {
  uint64_t size = std::clamp<uint64_t>(std::bit_floor(device_size / 128), smallest_segment, 1U << 20U);
  while (device_size / size > most_segments) size *= 2;
  return size;
}

Superblock Superblock::grown_to(uint64_t device_size, uint64_t its_segment_size) const {
  Superblock grown = *this;
  grown.segment_size = its_segment_size;
  grown.segment_count = static_cast<uint32_t>(std::min(device_size / its_segment_size, most_grown_segments));
  if (its_segment_size != segment_size || grown.segment_count > most_segments) {
    grown.version = latest_version;
    grown.kept_piece_size = piece_size();
  }
  return grown;
}

Superblock Superblock::for_device(uint64_t size) {
  Superblock made;
  made.segment_size = segment_size_for(size);
  made.segment_count = static_cast<uint32_t>(size / made.segment_size);
  while (::getrandom(&made.store_id, sizeof made.store_id, 0) != sizeof made.store_id) continue;
  made.checkpoint = made.synced = made.segment_size;
  return made;
}

uint64_t Superblock::own_checksum() const {
  Superblock copy = *this;
  copy.checksum = 0;
  return checksum_of(std::as_bytes(std::span{&copy, 1}));
}

bool Superblock::is_sane() const {
  return std::has_single_bit(segment_size) && segment_size >= smallest_segment && segment_size < uint64_t{1} << 40U &&
         segment_count <= (version == first_version ? most_segments : most_grown_segments) &&
         std::has_single_bit(piece_size()) && piece_size() >= smallest_segment / 16 && piece_size() <= stretch() / 16 &&
         size() >= smallest_device && checkpoint >= segment_size && checkpoint % 8 == 0 &&
         checkpoint < uint64_t{1} << 62U;
}

uint64_t Head::own_checksum(uint64_t store_id) const {
  return XXH3_64bits_withSeed(reinterpret_cast<const char*>(this) + sizeof checksum, sizeof(Head) - sizeof checksum,
                              store_id);
}

std::optional<FoundHead> read_head(std::span<const std::byte> bytes, uint64_t store_id) {
  Head head;
  if (bytes.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof head);
  if (std::popcount(static_cast<unsigned>(head.magic ^ Head::own_magic)) > 1) return std::nullopt;
  const auto is_right = [&] { return head.checksum == head.own_checksum(store_id); };
  if (is_right()) return FoundHead{head, false};
  if (repair_one_bit(std::as_writable_bytes(std::span{&head, 1}), is_right)) return FoundHead{head, true};
  return std::nullopt;
}

Blocks::Blocks(size_t size)
    : bytes_{static_cast<std::byte*>(::operator new (size, std::align_val_t{block_size})), size} {}

Blocks::~Blocks() { ::operator delete (bytes_.data(), std::align_val_t{block_size}); }

}  // namespace weir::labkvs
