// All keys in order, packed into the pages of a B+ tree, each with where its value lies.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace weir::labkvs {

struct Piece {
  uint64_t checksum;
  uint64_t place;
};

struct Page;

/// Its key follows it. A pointer to one holds until the next insert or erase.
struct Item {
  union {
    Piece only;
    /// Of a value that has several. Whoever sets the size owns them.
    Piece* pieces;
    /// In a page that is no leaf. The key is then the least that may be there.
    Page* child;
  };
  uint32_t size;
  uint16_t form;
  uint16_t key_size;

  [[nodiscard]] std::string_view key() const { return {reinterpret_cast<const char*>(this + 1), key_size}; }
};

/// Slots grow from the front, in the order of their keys, and items from the back.
struct alignas(8) Page {
  static constexpr size_t room = 4216;

  /// Four bytes of the key, from where the page's keys begin to differ, spare most looks at the items.
  struct [[gnu::packed]] Slot {
    uint32_t hint;
    uint16_t offset;
  };

  [[nodiscard]] Slot* slots() { return reinterpret_cast<Slot*>(bytes.data()); }
  [[nodiscard]] Item& at(size_t rank) { return *reinterpret_cast<Item*>(&bytes[slots()[rank].offset]); }
  /// Of the first key that is not before `key`.
  [[nodiscard]] size_t rank_of(std::string_view key);
  [[nodiscard]] size_t rank_of_child(std::string_view key);
  [[nodiscard]] bool has_at(size_t rank, std::string_view key) { return rank < count && at(rank).key() == key; }
  [[nodiscard]] bool has_gap_for(size_t key_size) const;
  /// Neither of these moves another item.
  Item& add(size_t rank, const Item& item, std::string_view key);
  void remove(size_t rank);
  /// Empties it, for the keys from `low` to before `high`. Null is no bound.
  void clear(const Item* low, const Item* high);
  void take_from(Page& other, size_t first, size_t end);

  uint16_t count = 0;
  uint16_t top = room;
  /// The bytes of its slots and items, without those that were erased.
  uint16_t used = 0;
  /// All keys that belong in this page have this many bytes in common.
  uint16_t shared = 0;
  std::array<std::byte, room> bytes;
};

class Index {
 public:
  Index();
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  [[nodiscard]] Item* find(std::string_view key) const;
  /// A new item has no size and no place. The second member says whether it is new.
  std::pair<Item*, bool> insert(std::string_view key);
  void erase(std::string_view key);

  /// Shows `visit` each item from `first` on, for as long as it answers true. It must not insert or erase.
  template <class Visit>
  void visit_from(std::string_view first, Visit visit) const {
    visit_beneath(*path_.front().page, path_.size() - 1, &first, visit);
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] size_t memory() const;

 private:
  /// A page, with the items of its ancestors that bound its keys, and its rank in its parent.
  struct Step {
    [[nodiscard]] Step to_child(size_t its_rank) const;

    Page* page = nullptr;
    const Item* low = nullptr;
    const Item* high = nullptr;
    size_t rank = 0;
  };

  template <class Visit>
  static bool visit_beneath(Page& page, size_t height, const std::string_view* first, Visit& visit) {
    size_t rank = 0;
    if (first != nullptr) rank = height == 0 ? page.rank_of(*first) : page.rank_of_child(*first);
    for (; rank < page.count; ++rank, first = nullptr) {
      Item& item = page.at(rank);
      if (!(height == 0 ? visit(item) : visit_beneath(*item.child, height - 1, first, visit))) return false;
    }
    return true;
  }

  /// Leaves the way to it in `path_`.
  [[nodiscard]] Page& leaf_of(std::string_view key) const;
  [[nodiscard]] Page* new_page();
  void free_page(Page* page, size_t height = 0);
  void make_gap(size_t level, size_t key_size, size_t rank);
  void merge_children(const Step& parent, size_t rank, size_t height);

  /// From the root to the latest leaf: a write looks its key up more than once, and neighbours come together.
  mutable std::vector<Step> path_;
  /// Otherwise only the root's step is right.
  mutable bool is_path_whole_ = true;
  size_t size_ = 0;
  size_t page_count_ = 0;
};

}  // namespace weir::labkvs
