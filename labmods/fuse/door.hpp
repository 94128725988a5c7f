// A FUSE mount and its threads. The kernel caches no names or attributes, so it sees changes made through other doors.
#pragma once

#include <fuse_lowlevel.h>

#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "callers.hpp"
#include "mount_point.hpp"
#include "page_cache.hpp"
#include "replies.hpp"

namespace weir::fuse_door {

class Door : public VfsDoor {
 public:
  static Door& of(fuse_req_t request) { return *static_cast<Door*>(fuse_req_userdata(request)); }

  /// For the `init` operation.
  static void start(void* door, fuse_conn_info* connection);

  [[nodiscard]] size_t open_files() const override { return open_count; }
  /// The result is valid until this thread calls `caller_info` again.
  const CallerInfo& caller_info(uint32_t user, uint32_t group, pid_t pid);
  /// Returns false if this thread cannot be spared to wait for a file lock.
  bool begin_lock_wait();
  void end_lock_wait();

  const std::string mount_point;
  const std::unique_ptr<DoorPort> stack;
  std::atomic<size_t> open_count = 0;
  PageCache pages;

 protected:
  Door(const MountOptions& options, std::unique_ptr<DoorPort> port);

  /// `flags` are mount options for the kernel's FUSE driver.
  Result<> mount(const MountOptions& options, std::vector<std::string> flags, const fuse_lowlevel_ops& operations);
  /// A subclass must call this before it destroys anything that the threads use.
  void unmount();

 private:
  /// Receives calls from the kernel. libfuse allocates the memory at the first use.
  struct Buffer : fuse_buf {
    Buffer() : fuse_buf{} {}
    Buffer(const Buffer&) = delete;
    ~Buffer();
    void give_back_pages();

    bool is_taken = false;
  };

  void add_thread();
  void serve(Buffer& buffer);
  void begin_call();
  /// Returns false if this thread should exit.
  bool end_call(Buffer& buffer);

  fuse_session* session_ = nullptr;
  MountPoint point_{mount_point};
  std::mutex mutex_;
  std::list<std::thread> threads_;
  /// The thread that ended last. The next thread to end joins it.
  std::thread retired_;
  /// Buffers outlive their threads: allocating and freeing blocks of a MiB would fragment the heap.
  std::list<Buffer> buffers_;
  size_t idle_ = 0;
  Instant short_of_spares_at_{};
  size_t lock_waiters_ = 0;
  bool is_stopping_ = false;
  std::map<pid_t, std::shared_ptr<const CallerInfo>> callers_;
};

Result<std::unique_ptr<VfsDoor>> serve_store(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port);
Result<std::unique_ptr<VfsDoor>> serve_backing(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port);

}  // namespace weir::fuse_door
