#include "index.hpp"

#include <algorithm>
#include <cstring>

namespace weir::labkvs {
namespace {

constexpr size_t slot_size = 6;

constexpr size_t item_size(size_t key_size) { return (sizeof(Item) + key_size + 7) / 8 * 8; }

uint32_t hint_of(std::string_view key, size_t skipped) {
  uint32_t hint = 0;
  for (size_t at = skipped; at < skipped + 4; ++at) hint = hint << 8U | (at < key.size() ? uint8_t(key[at]) : 0U);
  return hint;
}

}  // namespace

size_t Index::Page::rank_of(std::string_view key) {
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

bool Index::Page::has_gap_for(size_t key_size) const { return (count + 1) * slot_size + item_size(key_size) <= top; }

Item& Index::Page::add(size_t rank, const Item& item, std::string_view key) {
  static_assert(sizeof(Slot) == slot_size);
  top = static_cast<uint16_t>(top - item_size(key.size()));
  used = static_cast<uint16_t>(used + item_size(key.size()) + slot_size);
  std::memmove(slots() + rank + 1, slots() + rank, (count++ - rank) * slot_size);
  slots()[rank] = {hint_of(key, shared), top};
  std::memcpy(&bytes[top], &item, sizeof item);
  std::memcpy(&bytes[top + sizeof item], key.data(), key.size());
  return at(rank);
}

void Index::Page::take_from(Page& other, size_t first, size_t end) {
  for (size_t rank = first; rank < end; ++rank) add(count, other.at(rank), other.at(rank).key());
}

Index::Index() {
  pages_.emplace("", std::make_unique<Page>());
  latest_ = pages_.begin();
  after_latest_ = pages_.end();
}

Index::Pages::const_iterator Index::page_of(std::string_view key) const {
  if (key < latest_->first || (after_latest_ != pages_.end() && key >= after_latest_->first)) {
    after_latest_ = pages_.upper_bound(key);
    latest_ = std::prev(after_latest_);
  }
  return latest_;
}

std::unique_ptr<Index::Page> Index::new_page_at(Pages::const_iterator place) const {
  auto page = std::make_unique_for_overwrite<Page>();
  if (const auto next = std::next(place); next != pages_.end()) {
    page->shared = static_cast<uint16_t>(std::ranges::mismatch(place->first, next->first).in1 - place->first.begin());
  }
  return page;
}

Item* Index::find(std::string_view key) const {
  Page& page = *page_of(key)->second;
  const size_t rank = page.rank_of(key);
  return rank < page.count && page.at(rank).key() == key ? &page.at(rank) : nullptr;
}

std::pair<Item*, bool> Index::insert(std::string_view key) {
  for (;;) {
    const auto place = page_of(key);
    Page& page = *place->second;
    const size_t rank = page.rank_of(key);
    if (rank < page.count && page.at(rank).key() == key) return {&page.at(rank), false};
    if (page.has_gap_for(key.size())) {
      ++size_;
      return {&page.add(rank, {{}, 0, 0, static_cast<uint16_t>(key.size())}, key), true};
    }
    make_gap(pages_.erase(place, place), key, rank);
  }
}

/// Squeezes out what was erased, or else splits the page.
void Index::make_gap(Pages::iterator place, std::string_view key, size_t rank) {
  const std::unique_ptr<Page> full = std::move(place->second);
  size_t kept = full->count;
  if (full->used + item_size(key.size()) + slot_size > Page::room * 7 / 8) {
    // Keys that come in order, as a checkpoint's do, leave full pages behind them.
    kept = rank == full->count && std::next(place) == pages_.end() ? rank - rank / 8 : (full->count + 1) / 2;
    kept = std::min<size_t>(kept, full->count - 1);
    const std::string_view first = full->at(kept).key();
    const std::string_view before = full->at(kept - 1).key();
    const auto differs_at = static_cast<size_t>(std::ranges::mismatch(first, before).in1 - first.begin());
    const auto next = pages_.emplace_hint(std::next(place), first.substr(0, differs_at + 1), nullptr);
    next->second = new_page_at(next);
    next->second->take_from(*full, kept, full->count);
  }
  place->second = new_page_at(place);
  place->second->take_from(*full, 0, kept);
  after_latest_ = std::next(latest_ = place);
}

void Index::erase(std::string_view key) {
  const auto found = page_of(key);
  Page& page = *found->second;
  const size_t rank = page.rank_of(key);
  if (rank == page.count || page.at(rank).key() != key) return;
  --size_;
  page.used = static_cast<uint16_t>(page.used - item_size(key.size()) - slot_size);
  std::memmove(page.slots() + rank, page.slots() + rank + 1, (--page.count - rank) * slot_size);
  if (page.used > Page::room / 4) return;
  const auto place = pages_.erase(found, found);
  merge_with_next(place);
  if (place != pages_.begin()) merge_with_next(std::prev(place));
}

void Index::merge_with_next(Pages::iterator place) {
  const auto next = std::next(place);
  if (next == pages_.end()) return;
  const size_t least = std::min(place->second->used, next->second->used);
  if (least > 0 && place->second->used + next->second->used > static_cast<int>(Page::room * 3 / 4)) return;
  const std::array halves{std::move(place->second), std::move(next->second)};
  after_latest_ = pages_.erase(next);
  latest_ = place;
  place->second = new_page_at(place);
  for (const std::unique_ptr<Page>& half : halves) place->second->take_from(*half, 0, half->count);
}

size_t Index::memory() const {
  constexpr size_t node_and_fence = 112;
  return pages_.size() * (sizeof(Page) + node_and_fence);
}

}  // namespace weir::labkvs
