// The few things that a guest asks of the kernel, past all wrappers.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "guest/arch/system_call.hpp"
#include "guest/attach/fixed_text.hpp"
#include "guest/shared/start_up.hpp"

namespace weir::guest {

/// How many symbolic links Linux follows in one path.
inline constexpr int most_links = 40;
/// The exit status that says that Weir failed, and not the program, as `env` and `timeout` have it.
inline constexpr int own_failure = 125;

/// Whether a descriptor with these status flags can be read, or written.
constexpr bool is_open_for(long flags, bool is_read) {
  return flags >= 0 && (flags & O_PATH) == 0 && (flags & O_ACCMODE) != (is_read ? O_WRONLY : O_RDONLY);
}

/// A descriptor for the length of one call: a guest keeps none, since the program may close or reuse any number.
class ScopedDescriptor {
 public:
  /// A descriptor, or a negated errno.
  explicit ScopedDescriptor(long result) : result_{static_cast<int>(result)} {}
  ScopedDescriptor(ScopedDescriptor&& other) noexcept : result_{other.release()} {}
  ScopedDescriptor& operator=(ScopedDescriptor&& other) noexcept {
    std::swap(result_, other.result_);
    return *this;
  }
  ~ScopedDescriptor() {
    if (result_ >= 0) system_call(SYS_close, result_);
  }

  [[nodiscard]] int get() const { return result_; }
  [[nodiscard]] int error() const { return result_ < 0 ? -result_ : 0; }
  int release() { return std::exchange(result_, -1); }
  explicit operator bool() const { return result_ >= 0; }

 private:
  int result_;
};

inline ScopedDescriptor open_scoped(const char* path, int flags, int directory = AT_FDCWD) {
  return ScopedDescriptor{system_call(SYS_openat, directory, path, flags | O_CLOEXEC)};
}

/// Calls that Weir can do without. A service's seccomp filter may kill whoever makes one.
enum class OptionalCall : uint8_t {
  statx,
  openat2,
  mincore,
  close_range,
  pidfd_getfd,
  process_vm,
  ptrace,
  timer_create,
  /// With madvise.
  preadv2,
  kcmp
};

/// A bit for each OptionalCall that is known not to kill this process. The call may still fail.
extern constinit std::atomic<uint32_t> safe_calls;

inline bool may_call(OptionalCall call) {
  return (safe_calls.load(std::memory_order_relaxed) >> static_cast<unsigned>(call) & 1U) != 0;
}

enum class Freshness : uint8_t {
  /// What the kernel has cached. No server is asked.
  cached,
  /// A server is asked if the cached size has expired.
  current_size,
};

/// As fstatat, but with no times and no group: before NFS gives a file's times, it writes the file's dirty pages out.
inline bool status_at(int directory, const char* path, struct stat& status, Freshness freshness, int flags = 0) {
  constexpr unsigned wanted = STATX_TYPE | STATX_MODE | STATX_NLINK | STATX_UID | STATX_INO | STATX_SIZE | STATX_BLOCKS;
  flags |= AT_EMPTY_PATH;
  struct statx found {};
  const int sync = freshness == Freshness::cached ? AT_STATX_DONT_SYNC : 0;
  const long result =
      may_call(OptionalCall::statx) ? system_call(SYS_statx, directory, path, flags | sync, wanted, &found) : -ENOSYS;
  // This is the call that glibc's own fstat makes, so a seccomp filter is likely to allow it.
  if (result == -ENOSYS || result == -EPERM) return system_call(SYS_newfstatat, directory, path, &status, flags) == 0;
  if (result != 0) return false;
  status.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
  status.st_ino = found.stx_ino;
  status.st_mode = found.stx_mode;
  status.st_nlink = found.stx_nlink;
  status.st_uid = found.stx_uid;
  status.st_size = static_cast<off_t>(found.stx_size);
  status.st_blocks = static_cast<blkcnt_t>(found.stx_blocks);
  return true;
}

inline bool status_of(int descriptor, struct stat& status) {
  return status_at(descriptor, "", status, Freshness::cached);
}

inline void close_from(int first) {
  constexpr int most_to_try = 65536;
  if (may_call(OptionalCall::close_range) && system_call(SYS_close_range, first, ~0U, 0) == 0) return;
  for (int descriptor = first; descriptor < most_to_try; ++descriptor) system_call(SYS_close, descriptor);
}

/// Null on failure.
inline std::byte* map_memory(size_t size, int protection, int flags, int descriptor = -1, void* at = nullptr) {
  const long address = system_call(SYS_mmap, at, size, protection, flags, descriptor, 0);
  return address < 0 ? nullptr : reinterpret_cast<std::byte*>(address);
}

inline std::byte* allocate_pages(size_t size) {
  return map_memory(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
}

inline void unmap_memory(const void* address, size_t size) { system_call(SYS_munmap, address, size); }

template <size_t capacity>
bool read_link(const char* path, FixedText<capacity>& target) {
  const long length = bare_readlink(path, target.data(), target.max_size);
  target.resize(length > 0 ? static_cast<size_t>(length) : 0);
  return length > 0;
}

using MessageText = FixedText<768>;

/// Writes "weir: `message`" to standard error.
inline void say(std::string_view message) {
  MessageText line;
  line << "weir: " << message << '\n';
  system_call(SYS_write, 2, line.c_str(), line.size());
}

template <class... Arguments>
long uninterrupted(long number, Arguments... arguments) {
  for (;;) {
    if (const long result = system_call(number, arguments...); result != -EINTR) return result;
  }
}

}  // namespace weir::guest
