// What labkvs writes on a device; docs/store-format.md describes it. All numbers are little-endian.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

namespace weir::labkvs {

/// A new store is of version 1. It becomes version 2 only if it grows in a way that version 1 cannot describe.
inline constexpr uint32_t first_version = 1;
inline constexpr uint32_t latest_version = 2;
/// A block that has been synced is not written again while its segment is in use.
inline constexpr uint64_t block_size = 4096;
inline constexpr uint64_t smallest_device = uint64_t{4} << 20U;

constexpr uint64_t round_down(uint64_t size, uint64_t unit) { return size / unit * unit; }
constexpr uint64_t round_up(uint64_t size, uint64_t unit) { return round_down(size + unit - 1, unit); }

/// Each of the first two blocks holds a copy. The offsets of the checksum, the magic and the version never change.
struct Superblock {
  static constexpr std::array<char, 8> own_magic{'w', 'e', 'i', 'r', '-', 'k', 'v', 's'};

  std::array<char, 8> magic = own_magic;
  uint64_t checksum = 0;
  uint32_t version = first_version;
  uint32_t segment_count = 0;
  uint64_t segment_size = 0;
  uint64_t store_id = 0;
  uint64_t generation = 0;
  /// The position at which recovery starts, and the epoch there.
  uint64_t checkpoint = 0;
  uint64_t epoch = 0;
  /// The log was durable up to here.
  uint64_t synced = 0;
  /// From version 2: the size of a piece, which stays as it was when segments are merged.
  uint64_t kept_piece_size = 0;
  std::array<uint64_t, 6> reserved{};

  static Superblock for_device(uint64_t size);
  static uint64_t segment_size_for(uint64_t device_size);
  /// The same store, with as many segments of `its_segment_size` as the device has room for.
  [[nodiscard]] Superblock grown_to(uint64_t device_size, uint64_t its_segment_size) const;
  [[nodiscard]] uint64_t own_checksum() const;
  [[nodiscard]] bool is_sane() const;

  /// The size of a stretch. No record crosses a multiple of this size.
  [[nodiscard]] uint64_t stretch() const { return segment_size < (1U << 20U) ? segment_size : 1U << 20U; }
  /// Values are cut into pieces of this size, each with its own checksum and place.
  [[nodiscard]] uint64_t piece_size() const { return version == first_version ? stretch() / 16 : kept_piece_size; }
  [[nodiscard]] uint64_t size() const { return segment_size * segment_count; }
};
static_assert(sizeof(Superblock) == 128);

/// A record is a head, a body of pieces, and a directory of entries.
struct Head {
  static constexpr uint16_t own_magic = 0x4c57;
  static constexpr uint32_t largest_directory = 4096;
  /// `continues`: the batch goes on in a later record. `is_continuation`: the batch began in an earlier record.
  static constexpr uint16_t continues = 1;
  static constexpr uint16_t is_continuation = 2;
  /// `in_checkpoint`: the record belongs to a checkpoint. `begins_checkpoint`: it is that checkpoint's first record.
  static constexpr uint16_t in_checkpoint = 4;
  static constexpr uint16_t begins_checkpoint = 8;

  /// Covers the rest of the head, and is seeded with the store's id.
  uint64_t checksum = 0;
  /// The record's log position, which only grows: its segment's sequence number times the segment size, plus an offset.
  uint64_t position = 0;
  uint64_t synced = 0;
  uint64_t directory_checksum = 0;
  /// Incremented at each mount, so records that a crash left beyond the log's end can never become part of the log.
  uint32_t epoch = 0;
  uint32_t body_size = 0;
  uint32_t directory_size = 0;
  uint16_t flags = 0;
  uint16_t magic = own_magic;

  [[nodiscard]] uint64_t own_checksum(uint64_t store_id) const;
  [[nodiscard]] uint64_t size() const { return round_up(sizeof(Head) + uint64_t{body_size} + directory_size, 8); }
};
static_assert(sizeof(Head) == 48);

/// The position of the record after one that ends at `end`. Skips the rest of a stretch if no head fits there.
constexpr uint64_t position_after(uint64_t end, uint64_t stretch) {
  return round_up(end, stretch) - end < sizeof(Head) ? round_up(end, stretch) : end;
}

/// In a directory, the entry's key follows this struct.
struct [[gnu::packed]] Entry {
  enum class Action : uint8_t { set_piece, erase, erase_onward };

  uint64_t checksum = 0;
  /// The piece's offset on the device. For a checkpoint's entry, the piece lies in an earlier record.
  uint64_t place = 0;
  /// The size of the whole value; for `erase_onward`, the size of the prefix.
  uint32_t size = 0;
  uint16_t piece = 0;
  uint16_t form = 0;
  uint16_t key_size = 0;
  Action action = Action::set_piece;
};
static_assert(sizeof(Entry) == 27);

/// Returns false if `visit` returns false, or if the directory is malformed.
template <class Visit>
bool for_each_entry(std::span<const std::byte> directory, Visit visit) {
  while (!directory.empty()) {
    Entry entry;
    if (directory.size() < sizeof entry) return false;
    std::memcpy(&entry, directory.data(), sizeof entry);
    directory = directory.subspan(sizeof entry);
    if (entry.key_size > directory.size()) return false;
    if (!visit(entry, std::string_view{reinterpret_cast<const char*>(directory.data()), entry.key_size})) return false;
    directory = directory.subspan(entry.key_size);
  }
  return true;
}

/// The place of a piece that compaction found damaged. No real piece has it, since the first segment holds none.
inline constexpr uint64_t lost_place = 0;

uint64_t checksum_of(std::span<const std::byte> bytes);

/// Looks for one bit whose flipping makes `is_right` true, and leaves it flipped.
template <class IsRight>
bool repair_one_bit(std::span<std::byte> bytes, IsRight is_right) {
  for (std::byte& byte : bytes) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      byte ^= std::byte{1} << bit;
      if (is_right()) return true;
      byte ^= std::byte{1} << bit;
    }
  }
  return false;
}

struct FoundHead : Head {
  bool was_repaired = false;
};

/// The head at the start of `bytes`, if it is valid and belongs to this store.
std::optional<FoundHead> read_head(std::span<const std::byte> bytes, uint64_t store_id);

/// A buffer that is aligned to a block, so that any device accepts it.
class Blocks {
 public:
  explicit Blocks(size_t size);
  Blocks(const Blocks&) = delete;
  ~Blocks();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace weir::labkvs
