#include "volume.hpp"

#include <sys/random.h>

#include <charconv>

#include "publisher.hpp"

namespace weir::labfs {
namespace {

/// The most nodes and directory entries that are cached, in total: about 100 MiB.
constexpr size_t most_kept = 500'000;
constexpr size_t page_size = (8_KiB).count;
constexpr unsigned mode_bits = 16;

}  // namespace

Key& Key::add(std::string_view text) {
  size_ += text.copy(&letters_[size_], letters_.size() - size_);
  return *this;
}

Key& Key::add(uint64_t number, size_t digits) {
  for (size_t at = digits; at-- > 0; number >>= 4U) letters_[size_ + at] = "0123456789abcdef"[number & 15U];
  size_ += digits;
  return *this;
}

uint64_t Key::number_in(std::string_view digits) {
  uint64_t number = 0;
  std::from_chars(digits.begin(), digits.end(), number, 16);
  return number;
}

Node& Volume::insert(uint64_t id) {
  Node& node = nodes_[id];
  node.id = id;
  node.version = node.contents = ++last_number_;
  return node;
}

void Volume::insert_stored(Child which, std::span<const std::byte> stored) {
  Node& node = insert(which.node);
  node.is_damaged = stored.size() < sizeof(Inode);
  if (node.is_damaged) {
    node.mode = (which.type != 0 ? uint32_t{which.type} << 12U : S_IFDIR) | S_IRWXU;
    node.links = 1;
    return;
  }
  Inode inode;
  std::memcpy(&inode, stored.data(), sizeof inode);
  static_cast<Inode&>(node) = inode;
  node.late_times = static_cast<uint16_t>(inode.mode >> mode_bits);
  node.mode %= 1U << mode_bits;
  node.link_text.assign(reinterpret_cast<const char*>(stored.data()) + sizeof inode, stored.size() - sizeof inode);
}

Task<int64_t> Volume::fetch(Next next, Child which) {
  const uint64_t number = fetching_.try_emplace(which.node, ++last_number_).first->second;
  const Key key{which.node, Key::Part::inode};
  const kv::Buffer stored{sizeof(Inode) + files::longest_path};
  const int64_t size = co_await next.get(key.text(), stored.bytes());
  const auto own = fetching_.find(which.node);
  if (own == fetching_.end() || own->second != number) co_return 0;
  fetching_.erase(own);
  if (nodes_.contains(which.node)) co_return 0;
  const bool has_name = which.type != 0;
  if (size < 0 && size != -EBADMSG && !(size == -ENOENT && has_name)) co_return size;
  insert_stored(which, stored.bytes().first(static_cast<size_t>(std::max<int64_t>(size, 0))));
  co_return 0;
}

Task<int64_t> Volume::load(Next next, Child which, Node*& node) {
  while ((node = find(which.node)) == nullptr) {
    if (nodes_.contains(which.node)) co_return -ENOENT;
    missing = which;
    if (may_restart && !has_changes()) co_return restarts;
    LABFS_TRY(co_await fetch(next, which));
  }
  co_return 0;
}

/// A directory entry is stored entirely in its key, so listing a directory does not touch the device.
Task<int64_t> Volume::load_children(Next next, Node& directory) {
  if (directory.children) co_return 0;
  std::map<std::string, Child, std::less<>> children;
  Visit visit = [&children](std::string_view key) {
    constexpr size_t suffix_size = Key::node_digits + 2;
    if (key.size() <= Key::part_size + suffix_size) return true;
    const std::string_view name = key.substr(Key::part_size, key.size() - Key::part_size - suffix_size);
    const Child child{Key::number_in(key.substr(key.size() - suffix_size + 1, Key::node_digits)),
                      static_cast<uint8_t>(Key::number_in(key.substr(key.size() - 1)))};
    if (name.size() <= files::longest_name) children.emplace_hint(children.end(), name, child);
    return true;
  };
  const Key prefix{directory.id, Key::Part::entry};
  LABFS_TRY(co_await list(next, prefix.text(), "", visit));
  entry_count_ += children.size();
  largest_directory_ = std::max(largest_directory_, children.size());
  directory.children = std::move(children);
  co_return 0;
}

Task<int64_t> Volume::list(Next next, std::string_view prefix, std::string_view first_after, const Visit& visit) {
  const kv::Buffer room{page_size};
  for (std::string after{first_after};;) {
    Request request{.kind = Kind::key_value, .op = Op::readdir, .size = {room.size()}, .path = prefix};
    request.data = room.bytes();
    request.target = after;
    const int64_t size = co_await next.send(request);
    if (size <= 0) co_return size;
    std::span<const std::byte> page = room.bytes().first(static_cast<size_t>(size));
    for (std::string_view key = kv::take_key(page); !key.empty(); key = kv::take_key(page)) {
      if (!visit(key)) co_return 0;
      if (page.empty()) after = key;
    }
    if (static_cast<size_t>(size) + kv::longest_key + sizeof(uint16_t) <= room.size()) co_return 0;
  }
}

Node& Volume::create(uint64_t id, const Inode& inode) {
  Node& node = insert(id);
  static_cast<Inode&>(node) = inode;
  if (node.is_directory()) node.children.emplace();
  mark_changed(node);
  return node;
}

void Volume::mark_changed(Node& node) {
  if (std::exchange(node.is_changed, true)) return;
  node.version = ++last_number_;
  changed_.push_back(&node);
}

void Volume::add_entry(Node& directory, std::string_view name, const Node& child) {
  mark_changed(directory);
  directory.children->emplace(name, child.as_child());
  publisher->note_name(directory, name, child.id);
  ++entry_count_;
  largest_directory_ = std::max(largest_directory_, directory.children->size());
  put(Key::of_entry(directory.id, name, child.as_child()).text(), std::span<const std::byte>{});
}

void Volume::remove_entry(Node& directory, std::string_view name) {
  mark_changed(directory);
  const auto entry = directory.children->find(name);
  erase(Key::of_entry(directory.id, name, entry->second).text());
  publisher->note_name(directory, name, 0);
  directory.children->erase(entry);
  --entry_count_;
}

void Volume::erase(Node& node) {
  mark_changed(node);
  renew_contents(node);
  node.is_erased = true;
  erase_onward(Key{node.id, Key::Part::inode}.text().substr(0, Key::node_size), Key::node_size);
}

void Volume::renew_contents(Node& node) {
  publisher->note_dropped_blocks(node);
  node.contents = ++last_number_;
}

files::Status Volume::status_of(const Node& node) const {
  constexpr uint64_t sector = 512;
  const uint64_t stored = std::min(node.blocks * block_size, node.size + sector - 1);
  const uint64_t device = node.is_directory() ? 0 : node.parent_or_device % (uint64_t{1} << files::late::shift);
  return {.node = node.id,
          .size = node.is_directory() ? 4096 : node.size,
          .sectors = stored / sector,
          .device = device | uint64_t{node.late_times} << files::late::shift,
          .accessed = node.accessed,
          .modified = node.modified,
          .changed = node.changed,
          .mode = node.mode,
          .user = node.user,
          .group = node.group,
          .links = node.links,
          .block_size = static_cast<uint32_t>(block_size),
          .is_damaged = node.is_damaged ? 1U : 0U};
}

void Volume::add(kv::Change::Action action, std::string_view key, std::span<const std::byte> value) {
  changes_.push_back({.action = action, .value = value});
  key_ends_.push_back(keys_.append(key).size());
}

void Volume::put(std::string_view key, kv::Buffer value) { put(key, buffers_.emplace_back(std::move(value)).bytes()); }

void Volume::erase_onward(std::string_view key, size_t prefix_size) {
  add(kv::Change::Action::erase_onward, key, {});
  changes_.back().prefix_size = static_cast<uint16_t>(prefix_size);
}

uint64_t Volume::some_changed_node() const {
  const auto found = std::ranges::find_if(changed_, &Node::is_to_be_written);
  return found != changed_.end() ? (*found)->id : 0;
}

Task<int64_t> Volume::commit(Next next, RequestId request) {
  for (Node* node : changed_) {
    if (!node->is_to_be_written()) continue;
    node->changed_by = request;
    const Key key{node->id, Key::Part::inode};
    const auto inode = std::as_bytes(std::span{static_cast<const Inode*>(node), 1});
    if (node->link_text.empty() && node->late_times == 0) {
      put(key.text(), inode);
      continue;
    }
    kv::Buffer stored{inode.size() + node->link_text.size()};
    std::ranges::copy(std::as_bytes(std::span{node->link_text}), std::ranges::copy(inode, stored.data()).out);
    const uint32_t mode = node->mode | uint32_t{node->late_times} << mode_bits;
    std::memcpy(stored.data() + offsetof(Inode, mode), &mode, sizeof mode);
    put(key.text(), std::move(stored));
  }
  Request batch{.kind = Kind::key_value, .op = Op::write};
  for (size_t index = 0, start = 0; index < changes_.size(); start = key_ends_[index++]) {
    changes_[index].key = {&keys_[start], key_ends_[index] - start};
    batch.size += Bytes{changes_[index].value.size()};
  }
  batch.changes = changes_;
  publisher->before_commit(changed_);
  const int64_t result = co_await next.send(batch);
  is_committed_ = result >= 0;
  co_return std::min<int64_t>(result, 0);
}

void Volume::forget(uint64_t id) {
  const auto found = nodes_.find(id);
  if (found->second.children) entry_count_ -= found->second.children->size();
  nodes_.erase(found);
  fetching_.erase(id);
}

void Volume::end_operation() {
  // Directories cost more to reload, so evict them only if evicting the other nodes is not enough.
  if (nodes_.size() + entry_count_ > most_kept + largest_directory_) {
    std::erase_if(nodes_, [](const auto& each) { return !each.second.is_changed && !each.second.children; });
    if (nodes_.size() + entry_count_ > most_kept / 2 + largest_directory_) {
      std::erase_if(nodes_, [](const auto& each) { return !each.second.is_changed; });
    }
    fetching_.clear();
    entry_count_ = 0;
    for (const auto& [id, node] : nodes_) entry_count_ += node.children ? node.children->size() : 0;
  }
  for (Node* node : changed_) node->is_changed = false;
  if (is_committed_) publisher->after_commit(changed_);
  publisher->end_operation();
  for (const Node* node : changed_) {
    if (is_committed_ && !node->is_erased) continue;
    publisher->hide(node->id);
    forget(node->id);
  }
  changed_.clear();
  changes_.clear();
  key_ends_.clear();
  keys_.clear();
  buffers_.clear();
  is_committed_ = false;
}

uint64_t Volume::random_number() {
  if (random_left_ == 0) {
    while (::getrandom(random_.data(), sizeof random_, 0) != sizeof random_) continue;
    random_left_ = random_.size();
  }
  return random_[--random_left_] >> 1U | 2U;
}

}  // namespace weir::labfs
