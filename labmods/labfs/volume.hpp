// Maps files to keys, caches recently used nodes, and builds the current operation's batch.
// docs/store-format.md lists the keys.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <unordered_map>
#include <weir/concurrent.hpp>
#include <weir/files.hpp>
#include <weir/key_value.hpp>

/// Returns the result from the enclosing coroutine if the result is a negated errno.
#define LABFS_TRY(...)                            \
  {                                               \
    const int64_t labfs_result = (__VA_ARGS__);   \
    if (labfs_result < 0) co_return labfs_result; \
  }

namespace weir::labfs {

class Publisher;

/// An operation's result if it needs something from the store that it should not wait for with the mutex held.
inline constexpr int64_t restarts = -ERESTART;

/// The stored form of an inode. A symbolic link's text follows this struct.
struct Inode {
  uint64_t size = 0;
  uint64_t blocks = 0;
  /// For a directory, its parent. For a device file, its device number.
  uint64_t parent_or_device = 0;
  int64_t accessed = 0;
  int64_t modified = 0;
  int64_t changed = 0;
  /// In the store, the bits of files::late are above the lowest 16.
  uint32_t mode = 0;
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t links = 0;
  /// The last request to change the inode. After a crash, this shows whether that request's batch reached the store.
  RequestId changed_by{};
};
static_assert(sizeof(Inode) == 80);

struct Child {
  uint64_t node;
  /// As `d_type`.
  uint8_t type;
};

struct Node : Inode {
  uint64_t id = 0;
  /// Both are numbers that no node has had before. `version` changes when an operation begins to change the node, and
  /// `contents` when it loses blocks.
  uint64_t version = 0;
  uint64_t contents = 0;
  /// The directory in which it was last given a name, if that is known.
  uint64_t last_directory = 0;
  uint16_t late_times = 0;
  std::string link_text{};
  std::optional<std::map<std::string, Child, std::less<>>> children{};
  bool is_damaged = false;
  bool is_changed = false;
  bool is_erased = false;

  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_to_be_written() const { return !is_erased && !is_damaged; }
  void drop_privileges() { mode &= ~((mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID); }
  [[nodiscard]] Child as_child() const { return {id, static_cast<uint8_t>(mode >> 12U)}; }
};

/// A key, built without allocating.
class Key {
 public:
  static constexpr std::string_view all = "fs/";
  static constexpr std::string_view format = "fs/format";
  static constexpr std::string_view orphans = "fs/orphans/";
  static constexpr size_t node_digits = 16;
  static constexpr size_t block_digits = 10;
  /// The length of the prefix that all keys of one node share, and of the prefix that all keys of one Part share.
  static constexpr size_t node_size = all.size() + node_digits + 1;
  static constexpr size_t part_size = node_size + 1;

  enum class Part : char { block = 'b', entry = 'e', inode = 'i', attribute = 'x' };

  Key(uint64_t node, Part part) { add(all).add(node, node_digits).add("/").add({reinterpret_cast<char*>(&part), 1}); }
  static Key of_block(uint64_t node, uint64_t block) { return Key{node, Part::block}.add(block, block_digits); }
  static Key of_entry(uint64_t directory, std::string_view name, Child child) {
    return Key{directory, Part::entry}.add(name).add("/").add(child.node, node_digits).add(child.type, 1);
  }
  static Key of_orphan(uint64_t node) { return Key{}.add(orphans).add(node, node_digits); }
  static uint64_t number_in(std::string_view digits);

  Key& add(std::string_view text);
  Key& add(uint64_t number, size_t digits);
  [[nodiscard]] std::string_view text() const { return {letters_.data(), size_}; }

 private:
  Key() = default;

  size_t size_ = 0;
  std::array<char, 304> letters_;
};

/// Only one operation at a time may use the Volume. The operation changes cached nodes in place; if its batch fails,
/// those nodes are reloaded. A function that can fail returns 0 or a negated errno.
class Volume {
 public:
  using Visit = std::function<bool(std::string_view key)>;

  /// Null if the node is not cached. A cached node is not evicted until the operation ends.
  [[nodiscard]] Node* find(uint64_t id) {
    const auto found = nodes_.find(id);
    return found != nodes_.end() && !found->second.is_erased ? &found->second : nullptr;
  }
  /// A damaged node is loaded with `is_damaged` set, and with the type from its directory entry.
  Task<int64_t> load(Next next, Child which, Node*& node);
  /// Caches a node, unless an operation changes it meanwhile. It alone may be called without the file system's mutex.
  Task<int64_t> fetch(Next next, Child which);
  Task<int64_t> load_children(Next next, Node& directory);
  /// Calls `visit` for each key that has the prefix and comes after `after`, while `visit` returns true.
  static Task<int64_t> list(Next next, std::string_view prefix, std::string_view after, const Visit& visit);

  Node& create(uint64_t id, const Inode& inode);
  void mark_changed(Node& node);
  void add_entry(Node& directory, std::string_view name, const Node& child);
  void remove_entry(Node& directory, std::string_view name);
  /// Erases the node and all its keys.
  void erase(Node& node);
  /// Call this before the node loses blocks.
  void renew_contents(Node& node);

  /// `value` must last until the commit.
  void put(std::string_view key, std::span<const std::byte> value) { add(kv::Change::Action::put, key, value); }
  void put(std::string_view key, kv::Buffer value);
  void erase(std::string_view key) { add(kv::Change::Action::erase, key, {}); }
  void erase_onward(std::string_view key, size_t prefix_size);

  [[nodiscard]] bool has_changes() const { return !changes_.empty() || !changed_.empty(); }
  /// A node whose inode the batch will write, or 0.
  [[nodiscard]] uint64_t some_changed_node() const;
  Task<int64_t> commit(Next next, RequestId request);
  /// Ends the operation, and undoes any changes that were not committed.
  void end_operation();

  /// Below 2^63, and never 0 or `root`.
  uint64_t random_number();

  [[nodiscard]] files::Status status_of(const Node& node) const;
  [[nodiscard]] uint64_t blocks_in(uint64_t size) const { return (size + block_size - 1) / block_size; }

  uint64_t block_size = 0;
  Publisher* publisher = nullptr;
  /// While this is set and nothing has changed, `load` notes a node that is not cached in `missing`, and returns
  /// `restarts`.
  bool may_restart = false;
  Child missing{};

 private:
  void add(kv::Change::Action action, std::string_view key, std::span<const std::byte> value);
  void forget(uint64_t id);
  Node& insert(uint64_t id);
  void insert_stored(Child which, std::span<const std::byte> stored);

  std::unordered_map<uint64_t, Node> nodes_;
  uint64_t last_number_ = 0;
  /// The nodes that are being fetched, each with a number. It goes if the node is cached and dropped meanwhile.
  std::unordered_map<uint64_t, uint64_t> fetching_;
  size_t entry_count_ = 0;
  /// The size of the largest directory so far. The cache limit grows by this, or that directory would keep reloading.
  size_t largest_directory_ = 0;

  std::vector<kv::Change> changes_;
  std::vector<size_t> key_ends_;
  std::string keys_;
  std::vector<kv::Buffer> buffers_;
  std::vector<Node*> changed_;
  bool is_committed_ = false;

  std::array<uint64_t, 32> random_{};
  size_t random_left_ = 0;
};

}  // namespace weir::labfs
