#include "backing_nodes.hpp"

#include <fcntl.h>
#include <fuse_lowlevel.h>

#include <algorithm>
#include <filesystem>

#include "base/threads.hpp"

namespace weir::fuse_door {
namespace {

constexpr Duration idle_lifetime = 2s;

}  // namespace

BackingNodes::BackingNodes(Descriptor root)
    : root_{std::make_shared<Descriptor>(std::move(root))},
      most_idle_{static_cast<size_t>(std::clamp(::sysconf(_SC_OPEN_MAX) / 8, 16L, 16384L))},
      nodes_{{FUSE_ROOT_ID, std::make_shared<Node>()}},
      last_number_{FUSE_ROOT_ID},
      releaser_{start_thread("weir-fuse-idle", [this] { release_idle_files(); })} {}

BackingNodes::~BackingNodes() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
  }
  has_idle_.notify_one();
  releaser_.join();
}

BackingNodes::Identity BackingNodes::identity_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_mode & S_IFMT};
}

BackingNodes::Node* BackingNodes::find(uint64_t number) {
  const auto found = nodes_.find(number);
  return found != nodes_.end() && number != FUSE_ROOT_ID ? found->second.get() : nullptr;
}

BackingNodes::Node* BackingNodes::find(const struct stat& status) {
  const auto found = numbers_.find(identity_of(status));
  return found != numbers_.end() ? find(found->second) : nullptr;
}

void BackingNodes::move(Node& node, uint64_t parent, const char* name) {
  const auto directory = nodes_.find(parent);
  if (directory == nodes_.end()) return;
  // Avoid a cycle: after renames made directly in the backing directory, stale names may put the parent in the node.
  for (const Node* above = directory->second.get(); above != nullptr; above = above->parent.get()) {
    if (above == &node) return;
  }
  node.parent = directory->second;
  node.name = name;
}

BackingNodes::File BackingNodes::release(Node& node) {
  if (node.place) idle_.erase(*std::exchange(node.place, std::nullopt));
  return std::move(node.file);
}

BackingNodes::File BackingNodes::hold(Node& node, File file) {
  File earlier = release(node);
  node.file = std::move(file);
  node.used_at = std::chrono::steady_clock::now();
  if (node.opens > 0) return earlier;
  node.place = idle_.insert(idle_.end(), &node);
  return earlier || idle_.size() <= most_idle_ ? earlier : release(*idle_.front());
}

uint64_t BackingNodes::remember(uint64_t parent, const char* name, File file, const struct stat& status) {
  File unused;
  const std::lock_guard lock{mutex_};
  const auto [entry, is_new] = numbers_.try_emplace(identity_of(status), last_number_ + 1);
  if (is_new) nodes_[++last_number_] = std::make_shared<Node>(Node{entry->first});
  Node& node = *nodes_[entry->second];
  ++node.references;
  move(node, parent, name);
  if (idle_.empty()) has_idle_.notify_one();
  unused = hold(node, std::move(file));
  return entry->second;
}

bool BackingNodes::forget(uint64_t number, uint64_t references) {
  File unused;
  const std::lock_guard lock{mutex_};
  Node* node = find(number);
  if (node == nullptr || (node->references -= std::min(node->references, references)) > 0) return false;
  unused = release(*node);
  if (const auto entry = numbers_.find(node->identity); entry != numbers_.end() && entry->second == number) {
    numbers_.erase(entry);
  }
  nodes_.erase(number);
  return true;
}

std::string BackingNodes::path_of(uint64_t number) {
  const std::lock_guard lock{mutex_};
  std::string path;
  for (const Node* node = find(number); node != nullptr && node->parent; node = node->parent.get()) {
    path.insert(0, '/' + node->name);
  }
  return path;
}

BackingNodes::File BackingNodes::file_of(uint64_t number) {
  if (number == FUSE_ROOT_ID) return root_;
  Identity identity;
  {
    const std::lock_guard lock{mutex_};
    const Node* node = find(number);
    if (node != nullptr && node->file) return node->file;
    if (node != nullptr) identity = node->identity;
  }
  // Name by name, so that no symbolic link is followed out of the directory.
  Descriptor found{::openat(root_->get(), ".", O_PATH | O_CLOEXEC)};
  for (const std::filesystem::path& name : std::filesystem::path{path_of(number)}.relative_path()) {
    if (found) found = Descriptor{::openat(found.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)};
  }
  struct stat status {};
  if (found && ::fstat(found.get(), &status) == 0 && identity_of(status) == identity) {
    return std::make_shared<Descriptor>(std::move(found));
  }
  if (found || errno == ENOENT || errno == ENOTDIR || errno == ELOOP) errno = ESTALE;
  return nullptr;
}

void BackingNodes::use(uint64_t number, const File& file, int opens) {
  File unused;
  const std::lock_guard lock{mutex_};
  Node* node = find(number);
  if (node == nullptr) return;
  node->opens += opens;
  if (idle_.empty() && node->opens == 0) has_idle_.notify_one();
  if (file || node->file) unused = hold(*node, node->file ? node->file : file);
}

void BackingNodes::note_renamed(const struct stat& status, uint64_t parent, const char* name) {
  const std::lock_guard lock{mutex_};
  if (Node* node = find(status)) move(*node, parent, name);
}

void BackingNodes::release_before_unlink(const struct stat& status) {
  File unused;
  const std::lock_guard lock{mutex_};
  // Keep a directory open: it may be somebody's working directory, and NFS never gives it a hidden name.
  if (Node* node = find(status); node != nullptr && node->opens == 0 && !S_ISDIR(status.st_mode))
    unused = release(*node);
}

void BackingNodes::note_unlinked(const struct stat& earlier_status) {
  const std::lock_guard lock{mutex_};
  if (S_ISDIR(earlier_status.st_mode) || earlier_status.st_nlink <= 1) numbers_.erase(identity_of(earlier_status));
}

void BackingNodes::release_idle_files() {
  for (std::unique_lock lock{mutex_}; !is_stopping_;) {
    if (idle_.empty()) {
      has_idle_.wait(lock);
    } else if (const Instant due = idle_.front()->used_at + idle_lifetime; due > std::chrono::steady_clock::now()) {
      has_idle_.wait_until(lock, due);
    } else {
      File unused = release(*idle_.front());
      lock.unlock();
      unused.reset();
      lock.lock();
    }
  }
}

}  // namespace weir::fuse_door
