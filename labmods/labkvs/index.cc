#include "index.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <weir/key_value.hpp>

namespace weir::labkvs {
namespace {

constexpr size_t slot_size = 6;

constexpr size_t item_size(size_t key_size) { return (sizeof(Item) + key_size + 7) / 8 * 8; }

/// Splitting fewer items could leave a page with one child, and the tree's height could then grow linearly.
constexpr size_t fewest_to_split = 4;
static_assert(fewest_to_split * (item_size(kv::longest_key) + slot_size) <= Page::room);

uint32_t hint_of(std::string_view key, size_t skipped) {
  uint32_t hint = 0;
  for (size_t at = skipped; at < skipped + 4; ++at) hint = hint << 8U | (at < key.size() ? uint8_t(key[at]) : 0U);
  return hint;
}

size_t common_size(std::string_view left, std::string_view right) {
  return static_cast<size_t>(std::ranges::mismatch(left, right).in1 - left.begin());
}

Item leading_to(Page* child, std::string_view key) {
  return {{.child = child}, 0, 0, static_cast<uint16_t>(key.size())};
}

}  // namespace

size_t Page::rank_of(std::string_view key) {
  const Slot* all = slots();
  for (size_t at = 64; at < count * slot_size; at += 64) __builtin_prefetch(&bytes[at]);
  const uint32_t hint = hint_of(key, shared);
  size_t low = 0;
  for (size_t high = count; low < high;) {
    const size_t middle = (low + high) / 2;
    const bool is_before = all[middle].hint != hint ? all[middle].hint < hint : at(middle).key() < key;
    if (is_before) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

size_t Page::rank_of_child(std::string_view key) {
  const size_t rank = rank_of(key);
  return has_at(rank, key) ? rank : rank - 1;
}

bool Page::has_gap_for(size_t key_size) const { return (count + 1) * slot_size + item_size(key_size) <= top; }

Item& Page::add(size_t rank, const Item& item, std::string_view key) {
  static_assert(sizeof(Slot) == slot_size);
  top = static_cast<uint16_t>(top - item_size(key.size()));
  used = static_cast<uint16_t>(used + item_size(key.size()) + slot_size);
  std::memmove(slots() + rank + 1, slots() + rank, (count++ - rank) * slot_size);
  slots()[rank] = {hint_of(key, shared), top};
  std::memcpy(&bytes[top], &item, sizeof item);
  std::memcpy(&bytes[top + sizeof item], key.data(), key.size());
  return at(rank);
}

void Page::remove(size_t rank) {
  used = static_cast<uint16_t>(used - item_size(at(rank).key_size) - slot_size);
  std::memmove(slots() + rank, slots() + rank + 1, (--count - rank) * slot_size);
}

void Page::clear(const Item* low, const Item* high) {
  count = used = 0;
  top = room;
  shared = low != nullptr && high != nullptr ? static_cast<uint16_t>(common_size(low->key(), high->key())) : 0;
}

void Page::take_from(Page& other, size_t first, size_t end) {
  for (size_t rank = first; rank < end; ++rank) add(count, other.at(rank), other.at(rank).key());
}

Index::Step Index::Step::to_child(size_t its_rank) const {
  const Item& item = page->at(its_rank);
  return {item.child, &item, its_rank + 1 < page->count ? &page->at(its_rank + 1) : high, its_rank};
}

Index::Index() : path_(1) { path_.front().page = new_page(); }
Index::~Index() { free_page(path_.front().page, path_.size() - 1); }

Page* Index::new_page() {
  Page* page = new Page;
  ++page_count_;
  return page;
}

/// Also frees the pages up to `height` levels beneath `page`.
void Index::free_page(Page* page, size_t height) {
  for (size_t rank = 0; height > 0 && rank < page->count; ++rank) free_page(page->at(rank).child, height - 1);
  delete page;
  --page_count_;
}

Page& Index::leaf_of(std::string_view key) const {
  const Step& leaf = path_.back();
  if (!is_path_whole_ || (leaf.low != nullptr && key < leaf.low->key()) ||
      (leaf.high != nullptr && key >= leaf.high->key())) {
    for (size_t level = 1; level < path_.size(); ++level) {
      const Step& parent = path_[level - 1];
      path_[level] = parent.to_child(parent.page->rank_of_child(key));
    }
    is_path_whole_ = true;
  }
  return *leaf.page;
}

Item* Index::find(std::string_view key) const {
  Page& page = leaf_of(key);
  const size_t rank = page.rank_of(key);
  return page.has_at(rank, key) ? &page.at(rank) : nullptr;
}

std::pair<Item*, bool> Index::insert(std::string_view key) {
  for (;;) {
    Page& page = leaf_of(key);
    const size_t rank = page.rank_of(key);
    if (page.has_at(rank, key)) return {&page.at(rank), false};
    if (page.has_gap_for(key.size())) {
      ++size_;
      return {&page.add(rank, {{}, 0, 0, static_cast<uint16_t>(key.size())}, key), true};
    }
    make_gap(path_.size() - 1, key.size(), rank);
  }
}

/// Compacts the page, or else splits it. If the parent has no room for a split, only makes room in the parent.
void Index::make_gap(size_t level, size_t key_size, size_t rank) {
  is_path_whole_ = false;
  Step step = path_[level];
  Page full = *step.page;
  size_t kept = full.count;
  if (full.count >= fewest_to_split && full.used + item_size(key_size) + slot_size > Page::room * 7 / 8) {
    if (level == 0) {
      path_.reserve(path_.size() + 1);
      path_.insert(path_.begin(), {new_page()});
      path_.front().page->add(0, leading_to(step.page, ""), "");
      return;
    }
    // Split unevenly when keys arrive in order, as a checkpoint's keys do, so that the left page stays nearly full.
    kept = rank == full.count && step.high == nullptr ? rank - rank / 8 : (full.count + 1) / 2;
    kept = std::min<size_t>(kept, full.count - 1);
    std::string_view fence = full.at(kept).key();
    if (level + 1 == path_.size()) fence = fence.substr(0, common_size(fence, full.at(kept - 1).key()) + 1);
    Page& parent = *path_[level - 1].page;
    if (!parent.has_gap_for(fence.size())) return make_gap(level - 1, fence.size(), step.rank + 1);
    const Item& middle = parent.add(step.rank + 1, leading_to(new_page(), fence), fence);
    middle.child->clear(&middle, std::exchange(step.high, &middle));
    middle.child->take_from(full, kept, full.count);
  }
  step.page->clear(step.low, step.high);
  step.page->take_from(full, 0, kept);
}

void Index::erase(std::string_view key) {
  Page& page = leaf_of(key);
  const size_t rank = page.rank_of(key);
  if (!page.has_at(rank, key)) return;
  --size_;
  page.remove(rank);
  for (size_t level = path_.size() - 1; level > 0 && path_[level].page->used <= Page::room / 4; --level) {
    const size_t height = path_.size() - 1 - level;
    merge_children(path_[level - 1], path_[level].rank, height);
    if (path_[level].rank > 0) merge_children(path_[level - 1], path_[level].rank - 1, height);
  }
  for (; path_.size() > 1 && path_.front().page->count == 1; path_.pop_back()) {
    free_page(std::exchange(path_.front().page, path_.front().page->at(0).child));
    is_path_whole_ = false;
  }
}

/// Merges the child at `rank` with the next child, if both fit in a page. Each has `height` levels beneath it.
void Index::merge_children(const Step& parent, size_t rank, size_t height) {
  if (rank + 1 == parent.page->count) return;
  const Step left = parent.to_child(rank);
  const Step right = parent.to_child(rank + 1);
  const size_t least = std::min(left.page->used, right.page->used);
  if (least > 0 && left.page->used + right.page->used > static_cast<int>(Page::room * 3 / 4)) return;
  is_path_whole_ = false;
  Page first = *left.page;
  left.page->clear(left.low, right.high);
  for (Page* half : {&first, right.page}) left.page->take_from(*half, 0, half->count);
  free_page(right.page);
  parent.page->remove(rank + 1);
  // The merge has made two pages siblings. Both may have been empty for a long time, so try to merge them too.
  if (height > 0) merge_children(parent.to_child(rank), first.count - 1U, height - 1);
}

size_t Index::memory() const {
  constexpr size_t allocators_part = 8;
  return page_count_ * (sizeof(Page) + allocators_part);
}

}  // namespace weir::labkvs
