#include "published.hpp"

namespace weir::labkvs {

bool PublishedValues::admits(const Item& item) {
  if (!would_take(item)) return false;
  SharedCacheWriter& shared = *cache();
  if (item.size <= largest_small_value || !shared.would_grow({.text = item.key()}, item.size)) return true;
  if ((grown_ += item.size) <= growth_for_first_reads) return true;
  const CacheKey was_read{.first = 1, .text = item.key()};
  const bool is_second = static_cast<bool>(shared.find(was_read));
  is_second ? shared.erase(was_read) : shared.put(was_read, {});
  return is_second;
}

void PublishedValues::hide(std::span<const kv::Change> changes, const Contents& contents) {
  SharedCacheWriter* shared = cache();
  if (shared == nullptr) return;
  for (const kv::Change& change : changes) {
    if (change.action != kv::Change::Action::erase_onward) {
      if (shared->hide({.text = change.key})) hidden_.push_back(change.key);
      continue;
    }
    contents.visit_onward(change.key, change.prefix_size, [&](Item& item) { shared->erase({.text = item.key()}); });
  }
}

void PublishedValues::refresh(const Contents& contents, const Log& log) {
  for (const std::string_view key : hidden_) {
    Item* item = contents.index.find(key);
    const bool is_wanted = item != nullptr && would_take(*item) && contents.piece_count(item->size) == 1;
    if (const std::byte* bytes = is_wanted ? log.recent(item->only.place) : nullptr) {
      cache()->put({.text = key}, {bytes, item->size});
    } else {
      cache()->erase({.text = key});
    }
  }
  hidden_.clear();
}

}  // namespace weir::labkvs
