// File calls on a store, as <weir/files.hpp> defines them: packing them, meeting challenges, following links and
// cutting transfers into pieces. A door supplies only the transport. Freestanding.
#pragma once

#include <sys/uio.h>

#include <weir/files.hpp>

#include "base/function_ref.hpp"
#include "guest/attach/kernel.hpp"
#include "guest/shared/rings.hpp"

namespace weir::guest {

/// One request that is not a read or a write.
struct FileCall {
  Op op;
  /// It comes back with its answers.
  files::Call call{};
  /// The flags of the `*at` system calls. FileClient reads only AT_SYMLINK_NOFOLLOW.
  int at_flags = 0;
  std::string_view target{};
  /// The payload to send, and room for the payload that comes back.
  std::span<const std::byte> sent{};
  std::span<std::byte> room{};
  uint32_t flags = 0;
  /// Set to the mount point of the store that has answered. It stays empty for a call that no store has served.
  std::string_view store{};
  /// After `leads_outside`: it was the second path that did.
  bool is_about_target = false;
};

/// A file or a name in a store.
struct Place {
  /// An open file. `path` is only for rules to match.
  static Place of_file(std::string_view path, uint64_t handle, int descriptor) {
    return {path, {.handle = handle, .skipped = path.size()}, descriptor};
  }

  std::string_view path{};
  files::Start start{};
  /// The descriptor that holds the liveness lock of `start.handle`, if there is one.
  int descriptor = -1;
  /// If the path leads out of the store, the absolute path that it leads to is written here.
  PathText* outside = nullptr;
};

/// Takes or ends a lock on some bytes of the runtime's liveness directory.
inline long lock_bytes(int descriptor, short type, uint64_t start, uint64_t size) {
  const struct flock range { type, SEEK_SET, static_cast<off_t>(start), static_cast<off_t>(size), 0 };
  return system_call(SYS_fcntl, descriptor, F_OFD_SETLK, &range);
}

/// Waits until the store has unlocked a ticket's byte. Returns 0 or a negated errno, such as -EINTR.
inline long await_byte(int lock_wait_file, uint64_t ticket) {
  const struct flock byte { F_RDLCK, SEEK_SET, static_cast<off_t>(ticket), 1, 0 };
  return system_call(SYS_fcntl, lock_wait_file, F_OFD_SETLKW, &byte);
}

/// Visits the pieces of `parts` that hold the `size` bytes after the first `skipped`.
template <class Visit>
void for_each_part(std::span<const iovec> parts, size_t skipped, size_t size, Visit visit) {
  for (const iovec& part : parts) {
    const size_t start = std::min(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, size);
    if (length > 0) visit(std::span{static_cast<std::byte*>(part.iov_base) + start, length});
    skipped -= start;
    size -= length;
  }
}

/// Its functions return a result or a negated errno.
class FileClient {
 public:
  FileClient(const FileClient&) = delete;
  FileClient& operator=(const FileClient&) = delete;

  /// `target` is the new name of a rename or a link.
  int64_t send(FileCall& call, const Place& place, const Place* target = nullptr);
  /// Repeats `attempt` while it returns `leads_outside`, for as many links as Linux follows.
  static int64_t follow_links(FunctionRef<int64_t()> attempt);
  /// Reads or writes in pieces. An append goes in one piece, so that no other append lands in the middle of it.
  int64_t transfer(Op op, const Place& file, std::span<const iovec> parts, uint64_t offset, uint32_t flags,
                   FunctionRef<bool()> is_append);
  /// Appends the open file's path with no links in it, which is the one that rules are to see.
  int64_t whole_path(const Place& file, PathText& path);
  /// Visits the entries after the name `after`, until `visit` returns false. `room` holds a batch of them at a time.
  int64_t list(const Place& directory, std::string_view after, std::span<std::byte> room,
               FunctionRef<bool(std::string_view name, const files::DirectoryEntry& entry)> visit);
  /// If it `waits`, it asks again after each `wait`, until that returns a negated errno. `wait` is given a ticket of
  /// files::flag::takes_ticket. For 0, which means that the store keeps no place, it is to sleep for a while.
  int64_t set_lock(const Place& file, const files::Lock& lock, bool waits, FunctionRef<int(uint64_t ticket)> wait);
  static constexpr Duration lock_retry_interval = 10ms;

 protected:
  FileClient(std::string_view mount_point, size_t largest_piece)
      : mount_point_{mount_point}, largest_piece_{largest_piece} {}
  ~FileClient() = default;

  /// Points `data_` at `size` bytes for the data of the requests that follow. Returns 0 or a negated errno.
  virtual int reserve(size_t size) = 0;
  virtual void release() {}
  /// Sends one request, and waits for its result.
  virtual int64_t exchange(Description description, std::string_view path, std::string_view target) = 0;
  /// How many of the caller's bytes come before the first that cannot be read, or with `is_written` cannot be written.
  virtual size_t accessible(std::span<const std::byte> bytes, bool /*is_written*/) { return bytes.size(); }

  std::byte* data_ = nullptr;

 private:
  int64_t exchange_with_proof(const Description& description, const Place& place, const Place& target);
  int64_t unpack(int64_t result, FileCall& call, const Place& place, const Place* target);
  size_t accessible_bytes(Op op, std::span<const iovec> parts, size_t skipped, size_t size);

  std::string_view mount_point_;
  size_t largest_piece_;
};

/// Appends the path that is `inner` within the store at `mount_point`.
inline void append_store_path(PathText& path, std::string_view mount_point, std::string_view inner) {
  path << (mount_point == "/" && !inner.empty() ? "" : mount_point) << inner;
}

}  // namespace weir::guest
