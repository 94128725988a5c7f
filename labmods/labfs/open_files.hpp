// Open files and advisory locks. The table is a file in the runtime's directory, so it survives a killed daemon.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <vector>
#include <weir/caller_table.hpp>
#include <weir/files.hpp>
#include <weir/stack_environment.hpp>

#include "kernel_state.hpp"

namespace weir::labfs {

/// False also for 0, which is the pid of a process that the runtime cannot see.
bool has_ended(uint32_t pid);

/// Programs need not report a close, and cannot when they die. So a file's liveness lock is tested when that matters:
/// at an unlink, and when the file's lock blocks another lock. In between, sweeps test a few files at a time.
class OpenFiles {
 public:
  static constexpr size_t most_files = 16384;
  static constexpr size_t most_locks = 4096;

  explicit OpenFiles(KernelState& kernel) : kernel_{kernel} {}
  OpenFiles(const OpenFiles&) = delete;
  ~OpenFiles();

  Result<> start(StackEnvironment& environment);

  /// Tests some liveness locks, to free the slots of abandoned files. Returns false if no more files can be opened.
  bool make_room();
  /// Call `make_room` first. Returns the handle, which `secret` makes hard to guess.
  uint64_t open(uint64_t node, uint32_t flags, const Caller& caller, uint64_t liveness_lock, uint64_t secret);
  /// Null if no open file has this handle, here or in the table of callers.
  [[nodiscard]] OpenFile* find(uint64_t handle) const;
  /// For a handle that a client has sent: 0 if the client holds the file's descriptor; else -EBADF, or a challenge.
  int64_t find_for(const Request& request, uint64_t handle, OpenFile*& file);
  void close(OpenFile& file);
  bool is_open(uint64_t node);
  /// Tests the next `count` files, and closes each file whose liveness lock nobody holds.
  void sweep(size_t count);
  [[nodiscard]] bool has_locked() const { return !locked_.empty(); }

  /// `wanted.start` is absolute, and `wanted.length` is not negative. A test stores the conflicting lock in `wanted`.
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
    /// A random id of the serving process. Files that an earlier process opened for itself, as FUSE does, died with it.
    uint64_t process;
    uint64_t lock_count;
    std::array<OpenFile, most_files> files;
    std::array<Held, most_locks> locks;
  };

  void recover();
  int64_t check_holder(const Request& request, uint64_t handle);
  [[nodiscard]] bool is_locked(uint64_t byte) const;
  bool close_if_abandoned(OpenFile& file);
  const Held* find_conflict(const Held& wanted);
  template <class Condition>
  void unlock_where(Condition is_meant);
  [[nodiscard]] std::span<Held> locks() const { return std::span{table_->locks}.first(table_->lock_count); }
  [[nodiscard]] OpenFile& slot_of(uint64_t handle) const { return table_->files[handle % most_files]; }

  KernelState& kernel_;
  const CallerTable* callers_ = nullptr;
  Table* table_ = nullptr;
  int liveness_directory_ = -1;
  std::vector<uint32_t> free_;
  std::unordered_multimap<uint64_t, uint64_t> handles_by_node_;
  /// Handles, in the order in which `sweep` will test them. Some may be closed already.
  std::deque<uint64_t> locked_;
  /// Pairs of a handle and a process that has passed its challenge. A process that is evicted is challenged again.
  std::set<std::pair<uint64_t, uint64_t>> holders_;
};

}  // namespace weir::labfs
