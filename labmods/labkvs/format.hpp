// What labkvs writes on a device; docs/store-format.md describes it. All numbers are little-endian.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace weir::labkvs {

inline constexpr uint32_t format_version = 1;
/// A block that has been synced is not written again while its segment is in use.
inline constexpr uint64_t block_size = 4096;
inline constexpr uint64_t smallest_device = uint64_t{4} << 20U;

constexpr uint64_t round_down(uint64_t size, uint64_t unit) { return size / unit * unit; }
constexpr uint64_t round_up(uint64_t size, uint64_t unit) { return round_down(size + unit - 1, unit); }

/// The first two blocks each hold one. The checksum, the magic and the version never move.
struct Superblock {
  static constexpr std::array<char, 8> own_magic{'w', 'e', 'i', 'r', '-', 'k', 'v', 's'};

  std::array<char, 8> magic = own_magic;
  uint64_t checksum = 0;
  uint32_t version = format_version;
  uint32_t segment_count = 0;
  uint64_t segment_size = 0;
  uint64_t store_id = 0;
  uint64_t generation = 0;
  /// The position at which recovery starts, and the epoch there.
  uint64_t checkpoint = 0;
  uint64_t epoch = 0;
  /// The log was durable up to here.
  uint64_t synced = 0;
  std::array<uint64_t, 7> reserved{};

  static Superblock for_device(uint64_t size);
  [[nodiscard]] uint64_t own_checksum() const;
  [[nodiscard]] bool is_sane() const;

  /// No record crosses a multiple of this.
  [[nodiscard]] uint64_t stretch() const { return segment_size < (1U << 20U) ? segment_size : 1U << 20U; }
  /// Values are cut into pieces of this size, each with its own checksum and place.
  [[nodiscard]] uint64_t piece_size() const { return stretch() / 16; }
  [[nodiscard]] uint64_t size() const { return segment_size * segment_count; }
};
static_assert(sizeof(Superblock) == 128);

/// A record is a head, a body of pieces, and a directory of entries.
struct Head {
  static constexpr uint16_t own_magic = 0x4c57;
  static constexpr uint32_t largest_directory = 4096;
  /// A batch goes on in a later record; this record is not its first.
  static constexpr uint16_t continues = 1;
  static constexpr uint16_t is_continuation = 2;
  /// It is a record of a checkpoint; the first.
  static constexpr uint16_t in_checkpoint = 4;
  static constexpr uint16_t begins_checkpoint = 8;

  /// Of the rest of the head, seeded with the store's id.
  uint64_t checksum = 0;
  /// Its place in the log, in bytes, which only grows: the sequence number of its segment, and its offset in that.
  uint64_t position = 0;
  uint64_t synced = 0;
  uint64_t directory_checksum = 0;
  /// Goes up at each mount, so what a crash left beyond the log's end cannot join it later.
  uint32_t epoch = 0;
  uint32_t body_size = 0;
  uint32_t directory_size = 0;
  uint16_t flags = 0;
  uint16_t magic = own_magic;

  [[nodiscard]] uint64_t own_checksum(uint64_t store_id) const;
  [[nodiscard]] uint64_t size() const { return round_up(sizeof(Head) + uint64_t{body_size} + directory_size, 8); }
};
static_assert(sizeof(Head) == 48);

/// Where the log goes on after a record that ends at `end`: no head fits in less than its size.
constexpr uint64_t position_after(uint64_t end, uint64_t stretch) {
  return round_up(end, stretch) - end < sizeof(Head) ? round_up(end, stretch) : end;
}

/// Its key follows.
struct [[gnu::packed]] Entry {
  enum class Action : uint8_t { set_piece, erase, erase_onward };

  uint64_t checksum = 0;
  /// The piece's offset on the device. In a checkpoint it lies in an earlier record.
  uint64_t place = 0;
  /// Of the whole value; for `erase_onward`, of the prefix.
  uint32_t size = 0;
  uint16_t piece = 0;
  uint16_t form = 0;
  uint16_t key_size = 0;
  Action action = Action::set_piece;
};
static_assert(sizeof(Entry) == 27);

/// The place of a piece that was found damaged when it was to be moved. The first segment holds no piece.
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

/// The head that `bytes` begin with, if it is one of this store's.
std::optional<FoundHead> read_head(std::span<const std::byte> bytes, uint64_t store_id);

/// Memory that a device with any alignment takes.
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
