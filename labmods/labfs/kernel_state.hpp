// What the kernel holds of the file system through FUSE. A change that would leave it behind must go through it.
#pragma once

#include <fcntl.h>

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <weir/units.hpp>

namespace weir::labfs {

/// It outlasts a restart of the module, as the mount does.
struct KernelState {
  struct Opens {
    uint32_t all = 0;
    uint32_t writable = 0;
  };
  /// A file that a process is about to open through FUSE, in place of a handle that it has.
  struct HandOver {
    uint64_t node;
    std::string name;
    /// The process may fail or die instead.
    Instant ends_at;
  };

  /// The changes of a file's data. A mount is the number in its requests' ids, and 0 stands for any other door.
  struct Changes {
    void add(uint64_t mount) {
      if (std::exchange(last_mount, mount) != mount) before_last_mount = count;
      ++count;
    }
    /// A number that rises only with the changes that did not come through `mount`.
    [[nodiscard]] uint64_t outside_of(uint64_t mount) const { return mount == last_mount ? before_last_mount : count; }

    uint64_t count;
    uint64_t last_mount = 0;
    uint64_t before_last_mount = 0;
  };

  [[nodiscard]] Opens opens_of(uint64_t node) const {
    const auto found = opens.find(node);
    return found != opens.end() ? found->second : Opens{};
  }
  /// `change` is 1 or -1.
  void count_open(uint64_t node, uint32_t flags, int change) {
    Opens& its = opens[node];
    its.all += change;
    if ((flags & O_ACCMODE) != O_RDONLY) its.writable += change;
    if (its.all == 0) opens.erase(node);
  }
  [[nodiscard]] bool is_watched(uint64_t node) const { return !watched.empty() && watched.contains(node); }
  [[nodiscard]] bool is_covered(uint64_t node) const { return !covered.empty() && covered.contains(node); }

  /// How many references the kernel holds to each file.
  std::unordered_map<uint64_t, uint64_t> references;
  std::unordered_map<uint64_t, Opens> opens;
  /// From a file's first open in the kernel until its last reference.
  std::unordered_map<uint64_t, Changes> changes;
  /// A watch keeps the kernel's reference, so a file counts as watched until that is given back.
  std::unordered_set<uint64_t> watched;
  /// The files on which something has been mounted. They count as long as watched files do.
  std::unordered_set<uint64_t> covered;
  /// By pid.
  std::unordered_multimap<uint32_t, HandOver> hand_overs;
};

}  // namespace weir::labfs
