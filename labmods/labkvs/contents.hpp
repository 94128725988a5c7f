// What a store holds: the index, and each segment's live bytes. Recovery and writes update it by the same code.
#pragma once

#include <memory>

#include "index.hpp"
#include "log.hpp"

namespace weir::labkvs {

/// A checkpoint's progress. A checkpoint that a crash interrupted is resumed, since a new one might not fit.
struct CheckpointCursor {
  /// 0 if no checkpoint has begun.
  uint64_t start = 0;
  uint32_t epoch = 0;
  uint64_t bytes = 0;
  std::string key{};
  size_t piece = 0;
};

class Contents {
 public:
  Contents(const Superblock& superblock, std::vector<Segment>& its_segments)
      : segments{its_segments}, piece_size_{superblock.piece_size()}, segment_size_{superblock.segment_size} {}
  Contents(const Contents&) = delete;
  ~Contents();

  void apply(const Entry& entry, std::string_view key);
  /// Gives a piece of the item the entry's place.
  void move(Item& item, const Entry& entry);
  void clear() { erase_onward("", 0); }

  /// Visits the items that an `erase_onward` would erase.
  template <class Visit>
  void visit_onward(std::string_view first, size_t prefix_size, Visit visit) const {
    index.visit_from(first, [&](Item& item) {
      const bool is_within = item.key().starts_with(first.substr(0, prefix_size));
      if (is_within) visit(item);
      return is_within;
    });
  }

  [[nodiscard]] size_t piece_count(uint64_t value_size) const {
    return value_size <= piece_size_ ? 1 : (value_size + piece_size_ - 1) / piece_size_;
  }
  [[nodiscard]] size_t size_of_piece(uint64_t value_size, size_t piece) const {
    return std::min(piece_size_, value_size - piece * piece_size_);
  }
  [[nodiscard]] std::span<Piece> pieces_of(Item& item) const {
    return item.size <= piece_size_ ? std::span{&item.only, 1} : std::span{item.pieces, piece_count(item.size)};
  }
  [[nodiscard]] Entry entry_of(Item& item, size_t piece) const {
    const Piece& its = pieces_of(item)[piece];
    return {its.checksum, its.place, item.size, static_cast<uint16_t>(piece), item.form};
  }
  /// A hash of the value and its form. It stays the same when the value is moved.
  [[nodiscard]] uint64_t version_of(Item& item) const;
  [[nodiscard]] uint64_t entry_bytes_of(size_t key_size, uint64_t value_size) const {
    return piece_count(value_size) * (sizeof(Entry) + key_size);
  }
  [[nodiscard]] Segment& segment_of(uint64_t place) { return segments[place / segment_size_]; }

  Index index;
  std::vector<Segment>& segments;
  /// For each snapshot, the values that have changed since it began. They count as live in the same segments.
  std::vector<std::shared_ptr<Contents>> saved;
  uint64_t value_bytes = 0;
  /// The size of a checkpoint's entries.
  uint64_t entry_bytes = 0;

 private:
  void set_piece(const Entry& entry, std::string_view key);
  void erase_onward(std::string_view first, size_t prefix_size);
  void count(Item& item, size_t piece, bool is_alive);
  void release(Item& item);

  uint64_t piece_size_;
  uint64_t segment_size_;
};

}  // namespace weir::labkvs
