// Maps the kernel's node numbers to the files of a backing directory.
//
// The kernel looks a name up in one call and uses the file in the next, and a rename may replace the name in between.
// So recently used files are held open by descriptors. Holding every file would exhaust the descriptors and keep
// deleted files alive, so the other files are looked up again by name.
#pragma once

#include <sys/stat.h>

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <weir/units.hpp>

#include "base/descriptor.hpp"

namespace weir::fuse_door {

/// Thread-safe. The methods ignore unknown node numbers.
class BackingNodes {
 public:
  /// Opened with O_PATH, and never through a symbolic link.
  using File = std::shared_ptr<const Descriptor>;

  explicit BackingNodes(Descriptor root);
  ~BackingNodes();

  /// Returns the number of a file that was found as `name` in `parent`, and counts one more kernel reference to it.
  uint64_t remember(uint64_t parent, const char* name, File file, const struct stat& status);
  /// Returns whether those were the last references.
  bool forget(uint64_t number, uint64_t references);

  /// The path from the root, using the names under which each node was last found. Empty for the root itself.
  std::string path_of(uint64_t number);
  /// Returns null and sets errno if the file cannot be found again. ESTALE makes the kernel repeat the lookup.
  File file_of(uint64_t number);
  /// Holds the file for a while from now, and while it is open. `opens` (1, 0 or -1) is added to its open count.
  void use(uint64_t number, const File& file, int opens = 0);

  void note_renamed(const struct stat& status, uint64_t parent, const char* name);
  /// NFS gives an unlinked file that is still held a hidden name, which keeps its directory from being removed.
  void release_before_unlink(const struct stat& status);
  /// Call after a file has lost a name. If that was its last name, a new file may reuse its inode number.
  void note_unlinked(const struct stat& earlier_status);

 private:
  using Identity = std::tuple<dev_t, ino_t, mode_t>;

  struct Node {
    Identity identity{};
    std::shared_ptr<Node> parent{};
    std::string name{};
    uint64_t references = 0;
    int64_t opens = 0;
    File file{};
    Instant used_at{};
    /// The node's position in `idle_`, if its file is held but not open.
    std::optional<std::list<Node*>::iterator> place{};
  };

  static Identity identity_of(const struct stat& status);
  Node* find(uint64_t number);
  Node* find(const struct stat& status);
  void move(Node& node, uint64_t parent, const char* name);
  /// These return the descriptor that is no longer held, so that the caller can close it outside the lock.
  File hold(Node& node, File file);
  File release(Node& node);
  void release_idle_files();

  const File root_;
  const size_t most_idle_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Node>> nodes_;
  std::map<Identity, uint64_t> numbers_;
  uint64_t last_number_;
  /// Least recently used first.
  std::list<Node*> idle_;
  std::condition_variable has_idle_;
  bool is_stopping_ = false;
  std::thread releaser_;
};

}  // namespace weir::fuse_door
