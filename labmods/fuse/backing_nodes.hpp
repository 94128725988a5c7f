// The files of a backing directory that the kernel has numbers for.
//
// The kernel looks a name up in one call and uses the file in the next, and a rename may replace the name in between.
// So a file that was used lately is held by a descriptor. Holding all of them would run out of descriptors, and keep
// deleted files alive, so the others are found again by name.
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

/// Any thread may call it. A number that it does not know is ignored.
class BackingNodes {
 public:
  /// Opened with O_PATH, and never through a symbolic link.
  using File = std::shared_ptr<const Descriptor>;

  explicit BackingNodes(Descriptor root);
  ~BackingNodes();

  /// The number of a file that has been found as `name` in `parent`. The kernel has one more reference to it.
  uint64_t remember(uint64_t parent, const char* name, File file, const struct stat& status);
  void forget(uint64_t number, uint64_t references);

  /// From the root, by the names that it was last found under. Empty for the root itself.
  std::string path_of(uint64_t number);
  /// Null, with errno, if it cannot be found again. ESTALE makes the kernel look the name up anew.
  File file_of(uint64_t number);
  /// Holds the file for a while from now, and for as long as it is open. `opens` is 1, 0 or -1.
  void use(uint64_t number, const File& file, int opens = 0);

  void note_renamed(const struct stat& status, uint64_t parent, const char* name);
  /// Before an unlink. NFS gives a file that is still held a hidden name, which keeps its directory from being removed.
  void let_go(const struct stat& status);
  /// After a file has lost a name. If that was its last, a new file may get its inode number.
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
    /// Its place in `idle_`, if it is held and not open.
    std::optional<std::list<Node*>::iterator> place{};
  };

  static Identity identity_of(const struct stat& status);
  Node* find(uint64_t number);
  Node* find(const struct stat& status);
  void move(Node& node, uint64_t parent, const char* name);
  /// These return the descriptor that is no longer held, to be closed outside the lock.
  File hold(Node& node, File file);
  File release(Node& node);
  void release_idle_files();

  const File root_;
  const size_t most_idle_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Node>> nodes_;
  std::map<Identity, uint64_t> numbers_;
  uint64_t last_number_;
  /// The longest unused first.
  std::list<Node*> idle_;
  std::condition_variable has_idle_;
  bool is_stopping_ = false;
  std::thread releaser_;
};

}  // namespace weir::fuse_door
