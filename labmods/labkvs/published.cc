#include "published.hpp"

namespace weir::labkvs {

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
