// Keeps the kernel from dropping a file's pages while they are right.
//
// The kernel copies a write into its pages, unlocks them, and only then sends the write. If the pages are dropped in
// between, a read fills them with the earlier data, and they stay so. The kernel drops them at an open without
// `keep_cache`, and whenever it learns of a new time of modification. So while all of a file's changes come through
// this mount, every open keeps the pages, and the kernel's inode keeps the time that it has.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace weir::fuse_door {

/// Thread-safe. Where a method takes `outside_changes`, that is a store's count of the file's changes that did not come
/// through this mount. With 0, the file's times tell instead, and each of the mount's own changes needs an OwnChange.
class PageCache {
  struct File;

 public:
  /// The kernel takes the time from a setattr's reply without dropping any page.
  enum class Reply : bool { other, to_setattr };

  /// Lives around a system call with which this mount changes a file.
  class OwnChange {
   public:
    OwnChange(PageCache& cache, uint64_t node, int descriptor);
    OwnChange(const OwnChange&) = delete;
    ~OwnChange();

   private:
    std::shared_ptr<File> file_;
    int descriptor_;
  };

  void start(fuse_session* session, const fuse_conn_info& connection);

  /// Call before replying to an open. It sets `keep_cache` and `direct_io`.
  void open(uint64_t node, const struct stat& status, uint64_t outside_changes, fuse_file_info& info);
  void close(uint64_t node);
  void forget(uint64_t node);

  /// Notices a change from outside.
  void examine(uint64_t node, const struct stat& status, uint64_t outside_changes = 0);
  /// For attributes that only the kernel will see: gives them the time that its inode is to have.
  void adjust(uint64_t node, struct stat& status, Reply reply = Reply::other);
  /// Call before replying with attributes that a program may see.
  void before_stat(uint64_t node, const struct stat& status);

 private:
  /// Null for a file that has never been open, and so has no pages.
  std::shared_ptr<File> find(uint64_t node);

  std::atomic<fuse_session*> session_ = nullptr;
  std::atomic<bool> can_keep_times_ = false;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<File>> files_;
};

}  // namespace weir::fuse_door
