// A FUSE mount and its threads. The kernel is told to keep no names or attributes, so it sees what other doors do.
#pragma once

#include <fuse_lowlevel.h>

#include <list>
#include <mutex>
#include <thread>

#include "callers.hpp"
#include "mount_point.hpp"
#include "replies.hpp"

namespace weir::fuse_door {

class Door : public VfsDoor {
 public:
  static Door& of(fuse_req_t request) { return *static_cast<Door*>(fuse_req_userdata(request)); }

  [[nodiscard]] size_t open_files() const override { return open_count; }
  /// It holds until this thread's next call.
  const CallerInfo& caller_info(uint32_t user, uint32_t group, pid_t pid);
  /// False if this thread cannot be spared to wait for a file's lock.
  bool begin_lock_wait();
  void end_lock_wait();

  const std::string mount_point;
  const std::unique_ptr<DoorPort> stack;
  std::atomic<size_t> open_count = 0;

 protected:
  Door(const MountOptions& options, std::unique_ptr<DoorPort> port);

  /// `flags` are options of the kernel's FUSE.
  Result<> mount(const MountOptions& options, std::vector<std::string> flags, const fuse_lowlevel_ops& operations);
  /// Before what the threads use is destroyed.
  void unmount();

 private:
  /// For calls to arrive in. libfuse allocates its memory at the first use.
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
  /// False if this thread is to end.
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
