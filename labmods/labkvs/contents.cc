#include "contents.hpp"

#include <weir/hash.hpp>

namespace weir::labkvs {

Contents::~Contents() {
  index.visit_from("", [this](Item& item) {
    if (item.size > piece_size_) delete[] item.pieces;
    return true;
  });
}

void Contents::apply(const Entry& entry, std::string_view key) {
  if (entry.action == Entry::Action::set_piece) return set_piece(entry, key);
  if (entry.action == Entry::Action::erase_onward) return erase_onward(key, entry.size);
  if (Item* item = index.find(key)) {
    release(*item);
    index.erase(key);
  }
}

uint64_t Contents::version_of(Item& item) const {
  uint64_t version = uint64_t{item.size} << 16U | item.form;
  for (const Piece& piece : pieces_of(item)) version = mix(version, piece.checksum);
  return version;
}

/// A put sets every piece of its value in one batch, so no piece of an older value of the same size survives.
void Contents::set_piece(const Entry& entry, std::string_view key) {
  const auto [item, is_new] = index.insert(key);
  if (is_new || item->size != entry.size) {
    if (!is_new) release(*item);
    item->size = entry.size;
    item->only = {};
    if (entry.size > piece_size_) item->pieces = new Piece[piece_count(entry.size)]{};
    value_bytes += entry.size;
    entry_bytes += entry_bytes_of(key.size(), entry.size);
  }
  item->form = entry.form;
  move(*item, entry);
}

void Contents::move(Item& item, const Entry& entry) {
  count(item, entry.piece, false);
  pieces_of(item)[entry.piece] = {entry.checksum, entry.place};
  count(item, entry.piece, true);
}

void Contents::erase_onward(std::string_view first, size_t prefix_size) {
  for (std::string key;; index.erase(key)) {
    key.clear();
    index.visit_from(first, [&](Item& item) {
      if (!item.key().starts_with(first.substr(0, prefix_size))) return false;
      key = item.key();
      release(item);
      return false;
    });
    if (key.empty()) return;
  }
}

void Contents::count(Item& item, size_t piece, bool is_alive) {
  const uint64_t place = pieces_of(item)[piece].place;
  if (place == lost_place) return;
  const uint64_t bytes = size_of_piece(item.size, piece) + sizeof(Entry) + item.key_size;
  segment_of(place).live += is_alive ? bytes : -bytes;
}

void Contents::release(Item& item) {
  for (size_t piece = piece_count(item.size); piece-- > 0;) count(item, piece, false);
  if (item.size > piece_size_) delete[] item.pieces;
  value_bytes -= item.size;
  entry_bytes -= entry_bytes_of(item.key_size, item.size);
}

}  // namespace weir::labkvs
