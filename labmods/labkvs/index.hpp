// All keys in order, packed into pages, each with where its value lies.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace weir::labkvs {

struct Piece {
  uint64_t checksum;
  uint64_t place;
};

/// Its key follows it. A pointer to one holds until the next insert or erase.
struct Item {
  union {
    Piece only;
    /// Of a value that has several. Whoever sets the size owns them.
    Piece* pieces;
  };
  uint32_t size;
  uint16_t form;
  uint16_t key_size;

  [[nodiscard]] std::string_view key() const { return {reinterpret_cast<const char*>(this + 1), key_size}; }
};

class Index {
 public:
  Index();

  [[nodiscard]] Item* find(std::string_view key) const;
  /// A new item has no size and no place. The second member says whether it is new.
  std::pair<Item*, bool> insert(std::string_view key);
  void erase(std::string_view key);

  /// Shows `visit` each item from `first` on, for as long as it answers true. It must not insert or erase.
  template <class Visit>
  void visit_from(std::string_view first, Visit visit) const {
    auto place = page_of(first);
    for (size_t rank = place->second->rank_of(first); place != pages_.end(); ++place, rank = 0) {
      for (; rank < place->second->count; ++rank) {
        if (!visit(place->second->at(rank))) return;
      }
    }
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] size_t memory() const;

 private:
  /// Slots grow from the front, in the order of their keys, and items from the back.
  struct alignas(8) Page {
    static constexpr size_t room = 4080;

    /// Four bytes of the key, from where the page's keys begin to differ, spare most looks at the items.
    struct [[gnu::packed]] Slot {
      uint32_t hint;
      uint16_t offset;
    };

    [[nodiscard]] Slot* slots() { return reinterpret_cast<Slot*>(bytes.data()); }
    [[nodiscard]] Item& at(size_t rank) { return *reinterpret_cast<Item*>(&bytes[slots()[rank].offset]); }
    /// Of the first key that is not before `key`.
    [[nodiscard]] size_t rank_of(std::string_view key);
    [[nodiscard]] bool has_gap_for(size_t key_size) const;
    Item& add(size_t rank, const Item& item, std::string_view key);
    void take_from(Page& other, size_t first, size_t end);

    uint16_t count = 0;
    uint16_t top = room;
    /// The bytes of its slots and items, without those that were erased.
    uint16_t used = 0;
    /// All keys that belong in this page have this many bytes in common.
    uint16_t shared = 0;
    std::array<std::byte, room> bytes;
  };
  /// By the least key that may be in each. The first has the empty key.
  using Pages = std::map<std::string, std::unique_ptr<Page>, std::less<>>;

  [[nodiscard]] Pages::const_iterator page_of(std::string_view key) const;
  [[nodiscard]] std::unique_ptr<Page> new_page_at(Pages::const_iterator place) const;
  void make_gap(Pages::iterator place, std::string_view key, size_t rank);
  void merge_with_next(Pages::iterator place);

  Pages pages_;
  size_t size_ = 0;
  /// A write looks its key up more than once, and neighbours come together.
  mutable Pages::const_iterator latest_;
  mutable Pages::const_iterator after_latest_;
};

}  // namespace weir::labkvs
