// The in-memory index: a B+ tree of all keys, each with the location of its value.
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

/// The item's key follows this struct. A pointer to an Item is valid until the next insert or erase.
struct Item {
  union {
    Piece only;
    /// For a value with several pieces. The code that sets `size` owns the array.
    Piece* pieces;
    /// In an inner page. The item's key is then a lower bound on the child's keys.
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

  /// `hint` is the four bytes of the key after the page's common prefix. Most comparisons need only the hint.
  struct [[gnu::packed]] Slot {
    uint32_t hint;
    uint16_t offset;
  };

  [[nodiscard]] Slot* slots() { return reinterpret_cast<Slot*>(bytes.data()); }
  [[nodiscard]] Item& at(size_t rank) { return *reinterpret_cast<Item*>(&bytes[slots()[rank].offset]); }
  /// The rank of the first key that is not less than `key`.
  [[nodiscard]] size_t rank_of(std::string_view key);
  [[nodiscard]] size_t rank_of_child(std::string_view key);
  [[nodiscard]] bool has_at(size_t rank, std::string_view key) { return rank < count && at(rank).key() == key; }
  [[nodiscard]] bool has_gap_for(size_t key_size) const;
  /// Neither `add` nor `remove` moves another item.
  Item& add(size_t rank, const Item& item, std::string_view key);
  void remove(size_t rank);
  /// Empties the page, which will hold keys from `low` up to but excluding `high`. Null means no bound.
  void clear(const Item* low, const Item* high);
  void take_from(Page& other, size_t first, size_t end);

  uint16_t count = 0;
  uint16_t top = room;
  /// The bytes that the page's slots and items take, not counting erased items.
  uint16_t used = 0;
  /// The length of the prefix that all keys in this page's range share.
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
  /// Returns the item, and whether it is new. A new item has no size and no place.
  std::pair<Item*, bool> insert(std::string_view key);
  void erase(std::string_view key);

  /// Calls `visit` for each item from `first` on, while `visit` returns true. `visit` must not insert or erase.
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

  /// Also stores the path from the root to that leaf in `path_`.
  [[nodiscard]] Page& leaf_of(std::string_view key) const;
  [[nodiscard]] Page* new_page();
  void free_page(Page* page, size_t height = 0);
  void make_gap(size_t level, size_t key_size, size_t rank);
  void merge_children(const Step& parent, size_t rank, size_t height);

  /// Caches the path to the latest leaf: a write looks its key up more than once, and nearby keys often come together.
  mutable std::vector<Step> path_;
  /// If false, only the root's step in `path_` is valid.
  mutable bool is_path_whole_ = true;
  size_t size_ = 0;
  size_t page_count_ = 0;
};

}  // namespace weir::labkvs
