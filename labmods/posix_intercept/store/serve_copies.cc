// Copies from one descriptor to another, and ioctl, by which programs first try to clone a file.
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/door/off_stack.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "sharing.hpp"

namespace weir::intercept::store {

ssize_t serve_pread64(int descriptor, void* buffer, size_t size, off_t offset);
ssize_t serve_pwrite64(int descriptor, const void* buffer, size_t size, off_t offset);
ssize_t serve_write(int descriptor, const void* buffer, size_t size);
off_t serve_lseek64(int descriptor, off_t offset, int whence);
int serve_fstat64(int file, void* status);
int serve_fcntl64(int descriptor, int command, void* argument);

namespace {

/// A copy is cut into pieces of this size by the wrapper.
constexpr size_t large_room = (1_MiB).count;

struct Side {
  int descriptor;
  /// Null for the descriptor's position.
  off_t* offset;

  [[nodiscard]] bool is_valid() const { return offset == nullptr || is_writable(offset, sizeof *offset); }
  [[nodiscard]] off_t start() const { return offset != nullptr ? *offset : serve_lseek64(descriptor, 0, SEEK_CUR); }
  [[nodiscard]] int flags() const { return serve_fcntl64(descriptor, F_GETFL, nullptr); }
};

/// Reads and writes in turn, until the end of the file or a write that falls short.
ssize_t copy_through(std::span<std::byte> room, Side from, off_t start, Side to, size_t size) {
  size_t done = 0;
  ssize_t moved = 0;
  for (bool is_whole = true; is_whole && done < size; done += static_cast<size_t>(moved)) {
    const auto at = static_cast<off_t>(done);
    const ssize_t read = moved =
        serve_pread64(from.descriptor, room.data(), std::min(room.size(), size - done), start + at);
    if (read > 0) {
      moved = to.offset != nullptr ? serve_pwrite64(to.descriptor, room.data(), read, *to.offset + at)
                                   : serve_write(to.descriptor, room.data(), read);
    }
    if (moved <= 0) break;
    is_whole = moved == read;
  }
  if (done == 0) return moved;
  if (to.offset != nullptr) *to.offset += static_cast<off_t>(done);
  const off_t end = start + static_cast<off_t>(done);
  from.offset != nullptr ? * from.offset = end : serve_lseek64(from.descriptor, end, SEEK_SET);
  return static_cast<ssize_t>(done);
}

ssize_t copy(Side from, const struct stat& source, Side to, size_t size) {
  const off_t start = from.start();
  if (start < 0 || (to.offset != nullptr && *to.offset < 0)) return fail_with(EINVAL);
  const guest::OffStack<std::array<std::byte, guest::off_stack_size>> small;
  if (!small) return fail_with(ENOMEM);
  const bool is_large = std::min<int64_t>(static_cast<int64_t>(std::min(size, large_room)), source.st_size - start) >=
                        int64_t{large_room};
  std::byte* large = is_large ? guest::allocate_pages(large_room) : nullptr;
  const ssize_t result = copy_through(large != nullptr ? std::span{large, large_room} : std::span<std::byte>{*small},
                                      from, start, to, size);
  if (large != nullptr) {
    guest::unmap_memory(large, large_room);
    forget_pages(large, large_room);
  }
  return result;
}

/// The errno with which the kernel refuses a copy or a clone between these two, or 0.
int check_pair(Side from, struct stat& source, Side to, struct stat& target) {
  if (serve_fstat64(from.descriptor, &source) != 0 || serve_fstat64(to.descriptor, &target) != 0) return errno;
  if (S_ISDIR(source.st_mode) || S_ISDIR(target.st_mode)) return EISDIR;
  if (!S_ISREG(source.st_mode) || !S_ISREG(target.st_mode)) return EINVAL;
  const int flags = to.flags();
  if (!guest::is_open_for(from.flags(), true) || !guest::is_open_for(flags, false) || (flags & O_APPEND) != 0)
    return EBADF;
  return source.st_dev == target.st_dev ? 0 : EXDEV;
}

/// The descriptor that a clone reads, or -1.
int source_of_clone(uint32_t request, const void* argument) {
  if (request == FICLONE) return static_cast<int>(reinterpret_cast<intptr_t>(argument));
  const auto* range = static_cast<const file_clone_range*>(argument);
  return request == FICLONERANGE && is_readable(range, sizeof *range) ? static_cast<int>(range->src_fd) : -1;
}

int count_unread(int descriptor, int* count) {
  struct stat status {};
  if (serve_fstat64(descriptor, &status) != 0) return -1;
  if (!S_ISREG(status.st_mode) || !is_writable(count, sizeof *count))
    return static_cast<int>(fail_with(S_ISREG(status.st_mode) ? EFAULT : ENOTTY));
  *count = static_cast<int>(status.st_size - serve_lseek64(descriptor, 0, SEEK_CUR));
  return 0;
}

}  // namespace

WEIR_SERVE(ssize_t, copy_file_range, int from, off_t* from_offset, int to, off_t* to_offset, size_t size,
           unsigned flags) {
  if (!opened_as(from) && !opened_as(to)) return real_copy_file_range(from, from_offset, to, to_offset, size, flags);
  const Side reading{from, from_offset};
  const Side writing{to, to_offset};
  struct stat source {};
  struct stat target {};
  if (!reading.is_valid() || !writing.is_valid()) return fail_with(EFAULT);
  if (const int error = flags != 0 ? EINVAL : check_pair(reading, source, writing, target); error != 0)
    return fail_with(error);
  if (source.st_ino == target.st_ino) {
    const off_t start = reading.start();
    size = std::min<uint64_t>(size, std::max<off_t>(source.st_size - std::max<off_t>(start, 0), 0));
    if (static_cast<uint64_t>(std::abs(std::max<off_t>(writing.start(), 0) - std::max<off_t>(start, 0))) < size)
      return fail_with(EINVAL);
  }
  return copy(reading, source, writing, size);
}

WEIR_SERVE(ssize_t, sendfile64, int to, int from, off_t* offset, size_t size) {
  if (!opened_as(from) && !opened_as(to)) return real_sendfile64(to, from, offset, size);
  const Side reading{from, offset};
  const Side writing{to, nullptr};
  struct stat source {};
  if (!reading.is_valid()) return fail_with(EFAULT);
  const int flags = writing.flags();
  if (serve_fstat64(from, &source) != 0 || !guest::is_open_for(flags, false)) return fail_with(EBADF);
  if (S_ISDIR(source.st_mode) || (flags & O_APPEND) != 0) return fail_with(EINVAL);
  return copy(reading, source, writing, size);
}

// Programs take this error to mean that they should read and write instead.
WEIR_SERVE(ssize_t, splice, int from, off_t* from_offset, int to, off_t* to_offset, size_t size, unsigned flags) {
  return move_to_kernel(from) && move_to_kernel(to) ? real_splice(from, from_offset, to, to_offset, size, flags)
                                                    : fail_with(EINVAL);
}

WEIR_SERVE(int, ioctl, int descriptor, unsigned long long_request, void* argument) {
  const auto request = static_cast<uint32_t>(long_request);
  const int cloned = source_of_clone(request, argument);
  if (request == FIOCLEX || request == FIONCLEX || (!opened_as(descriptor) && !opened_as(cloned)))
    return real_ioctl(descriptor, long_request, argument);
  if (cloned >= 0) {
    // A store's files share no blocks.
    struct stat source {};
    struct stat target {};
    const int error = check_pair({cloned, nullptr}, source, {descriptor, nullptr}, target);
    return static_cast<int>(fail_with(error != 0 ? error : EOPNOTSUPP));
  }
  if (request == FIONREAD) return count_unread(descriptor, static_cast<int*>(argument));
  if (request == FIONBIO && is_readable(argument, sizeof(int))) {
    const long flags =
        (Side{descriptor, nullptr}.flags() & ~O_NONBLOCK) | (*static_cast<int*>(argument) != 0 ? O_NONBLOCK : 0);
    return serve_fcntl64(descriptor, F_SETFL, reinterpret_cast<void*>(flags));
  }
  // A terminal's requests are not worth a move.
  const bool is_kernels = _IOC_TYPE(request) != 'T' && move_to_kernel(descriptor);
  return is_kernels ? real_ioctl(descriptor, long_request, argument) : static_cast<int>(fail_with(ENOTTY));
}

}  // namespace weir::intercept::store
