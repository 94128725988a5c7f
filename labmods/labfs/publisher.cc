#include "publisher.hpp"

#include <dirent.h>

#include <weir/caller_table.hpp>

namespace weir::labfs {
namespace {

/// A larger request is a part of a stream, which would only push other files out.
constexpr size_t largest_hot_request = (256_KiB).count;
/// The blocks of a larger file are left to be evicted.
constexpr uint64_t most_erased_blocks = 65536;

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span{&value, 1});
}

/// Leaves an entry that is right alone, since a change makes its readers start again.
void put_if_different(SharedCacheWriter& cache, const CacheKey& key, std::span<const std::byte> value,
                      std::span<const std::byte> rest = {}) {
  const SharedCache::Entry entry = cache.find(key);
  if (entry.value.size() < value.size() || std::memcmp(entry.value.data(), value.data(), value.size()) != 0)
    cache.put(key, value, rest);
}

}  // namespace

void Publisher::publish(const Node& node) {
  SharedCacheWriter* writer = cache();
  if (writer == nullptr || node.is_changed || node.is_damaged || kernel_.is_covered(node.id)) return;
  const KernelState::Opens opens = kernel_.opens_of(node.id);
  const files::CachedFile file{.status = volume_.status_of(node),
                               .contents = node.contents,
                               .parent = node.parent_or_device,
                               .is_open_in_kernel = opens.all > 0,
                               .is_written_in_kernel = opens.writable > 0,
                               .is_watched = kernel_.is_watched(node.id)};
  put_if_different(*writer, files::key_of_file(node.id), bytes_of(file), std::as_bytes(std::span{node.link_text}));
}

void Publisher::publish_name(const Node& directory, std::string_view name, uint64_t child) {
  if (SharedCacheWriter* writer = cache(); writer != nullptr && !directory.is_changed)
    put_if_different(*writer, files::key_of_name(directory.id, name), bytes_of(child));
}

void Publisher::publish_listing(const Node& directory) {
  SharedCacheWriter* writer = cache();
  if (writer == nullptr || directory.links == 0 || writer->find(files::key_of_listing(directory.id))) return;
  std::vector<std::byte> listing;
  const auto add = [&](std::string_view name, Child child) {
    const files::DirectoryEntry entry{child.node, child.type, static_cast<uint8_t>(name.size())};
    for (const auto part : {bytes_of(entry), std::as_bytes(std::span{name})})
      listing.insert(listing.end(), part.begin(), part.end());
  };
  add(".", directory.as_child());
  add("..", {directory.parent_or_device, DT_DIR});
  for (const auto& [name, child] : *directory.children) {
    add(name, child);
    if (listing.size() > writer->largest_value()) return;
  }
  writer->put(files::key_of_listing(directory.id), listing);
}

void Publisher::publish_block(const Node& node, uint64_t block, std::span<const std::byte> value) {
  if (SharedCacheWriter* writer = cache()) writer->put(files::key_of_block(node.contents, block), value);
  write_credit_ = std::min(write_credit_ + credit_for_a_miss * value.size(), most_write_credit);
}

bool Publisher::pays_for(const SharedCacheWriter& writer, const CacheKey& key, size_t size) {
  if (!writer.would_grow(key, size)) return true;
  if (write_credit_ < size) return false;
  write_credit_ -= size;
  return true;
}

bool Publisher::takes_data(const Request& request, const Node& node) const {
  const SharedCacheWriter* writer = cache();
  const CallerTable* table = environment_.caller_table();
  // Until some caller has opened a file by itself, nobody reads the cache.
  if (writer == nullptr || table->header().last_chunk == 0) return false;
  if (request.id.queue != 0 && !table->is_open_to(request.caller->user)) return false;
  return request.data.size() <= largest_hot_request || (request.op == Op::read && node.size <= writer->size() / 2);
}

std::optional<std::span<const std::byte>> Publisher::find_block(const Node& node, uint64_t block) const {
  const SharedCacheWriter* writer = cache();
  const SharedCache::Entry entry =
      writer != nullptr ? writer->find(files::key_of_block(node.contents, block)) : SharedCache::Entry{};
  return entry ? std::optional{entry.value} : std::nullopt;
}

void Publisher::note_name(const Node& directory, std::string_view name, uint64_t child) {
  names_.push_back({directory.id, std::string{name}, child});
}

void Publisher::note_block(const Node& node, uint64_t block, std::span<const std::byte> value,
                           std::span<const std::byte> written, bool is_kept) {
  blocks_.push_back({files::key_of_block(node.contents, block), value, written, is_kept});
}

void Publisher::note_dropped_blocks(const Node& node) {
  dropped_.push_back({node.contents, std::min(volume_.blocks_in(node.size), most_erased_blocks)});
}

void Publisher::hide(uint64_t node) {
  if (SharedCacheWriter* writer = cache()) writer->hide(files::key_of_file(node));
}

void Publisher::before_commit(std::span<Node* const> changed) {
  SharedCacheWriter* writer = cache();
  if (writer == nullptr) return;
  for (const Node* node : changed) {
    writer->hide(files::key_of_file(node->id));
    if (node->is_directory()) writer->erase(files::key_of_listing(node->id));
  }
  for (const ChangedName& each : names_) writer->hide(files::key_of_name(each.directory, each.name));
}

void Publisher::after_commit(std::span<Node* const> changed) {
  SharedCacheWriter* writer = cache();
  if (writer == nullptr) return;
  for (const auto& [key, value, written, is_kept] : blocks_) {
    const bool is_part = written.size() < value.size() && writer->find(key).value.size() == value.size();
    if (!is_kept || !pays_for(*writer, key, value.size())) {
      writer->erase(key);
    } else if (!is_part || !writer->patch(key, static_cast<size_t>(written.data() - value.data()), written)) {
      writer->put(key, value);
    }
  }
  for (const auto& [contents, count] : dropped_) {
    for (uint64_t block = 0; block < count; ++block) writer->erase(files::key_of_block(contents, block));
  }
  // A rename removes a name before it adds it again, and that name must never seem to be missing.
  for (const ChangedName& each : names_) {
    const CacheKey key = files::key_of_name(each.directory, each.name);
    each.child != 0 ? writer->put(key, bytes_of(each.child)) : writer->erase(key);
  }
  for (const Node* node : changed) node->is_erased ? writer->erase(files::key_of_file(node->id)) : publish(*node);
}

void Publisher::end_operation() {
  names_.clear();
  blocks_.clear();
  dropped_.clear();
}

void Publisher::clear() {
  if (SharedCacheWriter* writer = cache()) writer->clear();
}

}  // namespace weir::labfs
