// Open files and advisory locks. They lie in a file of the runtime's, so programs keep them when a daemon is killed.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <vector>
#include <weir/files.hpp>
#include <weir/stack_environment.hpp>

namespace weir::labfs {

struct OpenFile {
  /// 0 in a free slot.
  uint64_t handle;
  uint64_t node;
  uint64_t liveness_lock;
  uint64_t position;
  /// The user and the process that opened it, which need not show that they hold its descriptor.
  uint64_t opener;
  /// From those who passed its challenge, and then had the wrong handle.
  uint64_t wrong_guesses;
  /// The one that it was opened in, by which its path is found.
  uint64_t directory;
  uint32_t flags;
  uint32_t user;
};

/// Programs need not say when they close a file, and cannot when they die. Its liveness lock is tried when that
/// matters: at an unlink, at a lock that it stands in the way of, and a few at a time in between.
class OpenFiles {
 public:
  static constexpr size_t most_files = 16384;
  static constexpr size_t most_locks = 4096;

  OpenFiles() = default;
  OpenFiles(const OpenFiles&) = delete;
  ~OpenFiles();

  Result<> start(const StackEnvironment& environment);

  /// Tries some liveness directory. False if no more can be opened.
  bool make_room();
  /// After `make_room`. Returns the handle, which `secret` makes hard to guess.
  uint64_t open(uint64_t node, uint32_t flags, const Caller& caller, uint64_t liveness_lock, uint64_t secret);
  /// Null if there is none.
  [[nodiscard]] OpenFile* find(uint64_t handle) const;
  /// For a handle that a client has sent: 0 if the client holds the file's descriptor; else -EBADF, or a challenge.
  int64_t find_for(const Request& request, uint64_t handle, OpenFile*& file);
  void close(OpenFile& file);
  bool is_open(uint64_t node);
  /// Closes those of the next `count` files whose liveness directory nobody holds.
  void sweep(size_t count);
  [[nodiscard]] bool has_locked() const { return !locked_.empty(); }

  /// `wanted` starts from 0 and has a positive length, or none. A test leaves in it the lock that is in the way.
  int lock(const OpenFile& file, files::Lock& wanted, bool is_test);
  void unlock_process(uint64_t node, uint64_t owner);

 private:
  struct Held {
    uint64_t node;
    uint64_t handle;
    uint64_t owner;
    int64_t start;
    int64_t last;
    uint32_t pid;
    uint8_t type;
    files::Lock::Family family;
  };

  struct Table {
    uint64_t version;
    /// Of the process that serves it. Files that were opened from within an earlier one have ended with that.
    uint64_t process;
    uint64_t lock_count;
    std::array<OpenFile, most_files> files;
    std::array<Held, most_locks> locks;
  };

  void recover();
  int64_t check_holder(const Request& request, uint64_t handle);
  [[nodiscard]] bool is_locked(uint64_t byte) const;
  bool close_if_abandoned(OpenFile& file);
  const Held* in_the_way_of(const Held& wanted);
  template <class Condition>
  void unlock_where(Condition is_meant);
  [[nodiscard]] std::span<Held> locks() const { return std::span{table_->locks}.first(table_->lock_count); }
  [[nodiscard]] OpenFile& slot_of(uint64_t handle) const { return table_->files[handle % most_files]; }

  Table* table_ = nullptr;
  int liveness_directory_ = -1;
  std::vector<uint32_t> free_;
  std::unordered_multimap<uint64_t, uint64_t> handles_by_node_;
  /// Handles, in the order in which they are to be tried. Some may be closed already.
  std::deque<uint64_t> locked_;
  /// Handles, each with a process that has passed its challenge. One that is forgotten is challenged again.
  std::set<std::pair<uint64_t, uint64_t>> holders_;
};

}  // namespace weir::labfs
