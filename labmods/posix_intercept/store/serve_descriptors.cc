// Opening, and what is done with an open file.
#include <sys/file.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <climits>

#include "calls.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/pointers.hpp"

namespace weir::intercept::store {
namespace {

using files::Seeking;
using Family = files::Lock::Family;

/// A process that has never locked a file need not tell the store when it closes one.
constinit std::atomic<bool> has_locked{false};

ssize_t transfer_one(Op op, Opened file, const void* buffer, size_t size, off_t offset) {
  const iovec part{const_cast<void*>(buffer), size};
  return transfer(op, file, {&part, 1}, offset);
}

ssize_t transfer_many(Op op, Opened file, const iovec* parts, int count, off_t offset, int flags = 0) {
  if (count < 0 || count > IOV_MAX || offset < -1) return fail_with(EINVAL);
  if (!is_readable(parts, count * sizeof *parts)) return fail_with(EFAULT);
  if ((flags & ~(RWF_APPEND | RWF_DSYNC | RWF_SYNC | RWF_HIPRI)) != 0) return fail_with(EOPNOTSUPP);
  const uint32_t own_flags = ((flags & RWF_APPEND) != 0 ? files::flag::append : 0) |
                             ((flags & (RWF_DSYNC | RWF_SYNC)) != 0 ? files::flag::durable : 0);
  return transfer(op, file, {parts, static_cast<size_t>(count)}, offset, own_flags);
}

/// For the calls in which no offset means the file's position.
off_t positional(off_t offset) { return offset < 0 ? -2 : offset; }

int sync_file(Opened file) {
  FileCall file_call{Op::sync};
  return static_cast<int>(on_file(file, file_call));
}

int allocate(Opened file, int mode, off_t offset, off_t size) {
  FileCall file_call{Op::fallocate, {.first = offset, .second = size, .option = static_cast<uint32_t>(mode)}};
  return static_cast<int>(on_file(file, file_call));
}

/// Returns 0 or -EINTR. A read of a timer goes on after a signal exactly when the kernel's wait for a lock would.
int pause_for(Duration time) {
  const guest::ScopedDescriptor timer{system_call(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC)};
  const itimerspec once{{}, {0, time.count()}};
  if (!timer) return system_call(SYS_nanosleep, &once.it_value, nullptr) == 0 ? 0 : -EINTR;
  uint64_t expirations = 0;
  system_call(SYS_timerfd_settime, timer.get(), 0, &once, nullptr);
  return system_call(SYS_read, timer.get(), &expirations, sizeof expirations) == -EINTR ? -EINTR : 0;
}

int take_lock(Opened file, const files::Lock& lock, bool waits) {
  if (lock.family == Family::process) has_locked = true;
  return set_lock(file, lock, [waits](Duration time) { return waits ? pause_for(time) : -EAGAIN; });
}

int test_lock(Opened file, struct flock& lock, Family family) {
  FileCall file_call{Op::lock, {.option = 1, .lock = files::to_lock(lock, family)}};
  if (on_file(file, file_call) != 0) return -1;
  files::take_answer(lock, file_call.call.lock);
  return 0;
}

}  // namespace

void release_locks(int descriptor) {
  const Opened file = has_locked.load(std::memory_order_relaxed) ? opened_as(descriptor) : Opened{};
  FileCall file_call{Op::close, {.option = uint32_t(files::Closing::only_locks)}};
  const int saved_errno = errno;
  if (file) on_file(file, file_call);
  errno = saved_errno;
  forget_file(descriptor);
}

WEIR_SERVE(int, openat64, int directory, const char* path, int flags, mode_t mode) {
  return open_at(directory, path, flags, mode,
                 [=](int at, const char* its) -> long { return real_openat64(at, its, flags, mode); });
}
WEIR_SERVE(int, open64, const char* path, int flags, mode_t mode) {
  return open_at(AT_FDCWD, path, flags, mode,
                 [=](int, const char* its) -> long { return real_open64(its, flags, mode); });
}
WEIR_SERVE(int, creat64, const char* path, mode_t mode) {
  return serve_open64(path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

WEIR_SERVE(int, close, int descriptor) {
  release_locks(descriptor);
  return real_close(descriptor);
}
WEIR_SERVE(int, dup2, int original, int copy) {
  if (original != copy) release_locks(copy);
  return real_dup2(original, copy);
}
WEIR_SERVE(int, dup3, int original, int copy, int flags) {
  if (original != copy) release_locks(copy);
  return real_dup3(original, copy, flags);
}

#define WEIR_UNPACK(...) __VA_ARGS__

/// Serves a function whose first parameter is a descriptor: `served` is its result for a store's `file`.
#define WEIR_SERVE_FILE(Returned, name, parameters, arguments, ...)                                   \
  WEIR_SERVE(Returned, name, int descriptor WEIR_UNPACK parameters) {                                 \
    const Opened file = opened_as(descriptor);                                                        \
    return file ? static_cast<Returned>(__VA_ARGS__) : real_##name(descriptor WEIR_UNPACK arguments); \
  }

// clang-format off
WEIR_SERVE_FILE(ssize_t, read, (, void* buffer, size_t size), (, buffer, size),
                transfer_one(Op::read, file, buffer, size, -1))
WEIR_SERVE_FILE(ssize_t, write, (, const void* buffer, size_t size), (, buffer, size),
                transfer_one(Op::write, file, buffer, size, -1))
WEIR_SERVE_FILE(ssize_t, pread64, (, void* buffer, size_t size, off_t offset), (, buffer, size, offset),
                offset < 0 ? fail_with(EINVAL) : transfer_one(Op::read, file, buffer, size, offset))
WEIR_SERVE_FILE(ssize_t, pwrite64, (, const void* buffer, size_t size, off_t offset), (, buffer, size, offset),
                offset < 0 ? fail_with(EINVAL) : transfer_one(Op::write, file, buffer, size, offset))
WEIR_SERVE_FILE(ssize_t, readv, (, const iovec* parts, int count), (, parts, count),
                transfer_many(Op::read, file, parts, count, -1))
WEIR_SERVE_FILE(ssize_t, writev, (, const iovec* parts, int count), (, parts, count),
                transfer_many(Op::write, file, parts, count, -1))
WEIR_SERVE_FILE(ssize_t, preadv64, (, const iovec* parts, int count, off_t offset), (, parts, count, offset),
                transfer_many(Op::read, file, parts, count, positional(offset)))
WEIR_SERVE_FILE(ssize_t, pwritev64, (, const iovec* parts, int count, off_t offset), (, parts, count, offset),
                transfer_many(Op::write, file, parts, count, positional(offset)))
WEIR_SERVE_FILE(ssize_t, preadv64v2, (, const iovec* parts, int count, off_t offset, int flags),
                (, parts, count, offset, flags), transfer_many(Op::read, file, parts, count, offset, flags))
WEIR_SERVE_FILE(ssize_t, pwritev64v2, (, const iovec* parts, int count, off_t offset, int flags),
                (, parts, count, offset, flags), transfer_many(Op::write, file, parts, count, offset, flags))
WEIR_SERVE_FILE(off_t, lseek64, (, off_t offset, int whence), (, offset, whence),
                whence < SEEK_SET || whence > SEEK_HOLE ? fail_with(EINVAL) : seek(file, offset, Seeking(whence)))
WEIR_SERVE_FILE(int, fsync, (), (), sync_file(file))
WEIR_SERVE_FILE(int, fdatasync, (), (), sync_file(file))
WEIR_SERVE_FILE(int, syncfs, (), (), sync_file(file))
WEIR_SERVE_FILE(int, fallocate64, (, int mode, off_t offset, off_t size), (, mode, offset, size),
                allocate(file, mode, offset, size))
WEIR_SERVE_FILE(int, posix_fallocate64, (, off_t offset, off_t size), (, offset, size),
                allocate(file, 0, offset, size) == 0 ? 0 : errno)
// The placeholder would seem to be an empty directory.
WEIR_SERVE_FILE(ssize_t, getdents64, (, void* entries, size_t size), (, entries, size), fail_with(EOPNOTSUPP))
// clang-format on

WEIR_SERVE(void, sync) {
  for (Store& store : stores()) sync_file({&store});
  real_sync();
}

// Programs take these errors to mean that they should read and write instead.
WEIR_SERVE(ssize_t, copy_file_range, int from, off_t* from_offset, int to, off_t* to_offset, size_t size,
           unsigned flags) {
  return opened_as(from) || opened_as(to) ? fail_with(EXDEV)
                                          : real_copy_file_range(from, from_offset, to, to_offset, size, flags);
}
WEIR_SERVE(ssize_t, sendfile64, int to, int from, off_t* offset, size_t size) {
  return opened_as(from) || opened_as(to) ? fail_with(EINVAL) : real_sendfile64(to, from, offset, size);
}
WEIR_SERVE(ssize_t, splice, int from, off_t* from_offset, int to, off_t* to_offset, size_t size, unsigned flags) {
  return opened_as(from) || opened_as(to) ? fail_with(EINVAL)
                                          : real_splice(from, from_offset, to, to_offset, size, flags);
}

WEIR_SERVE(int, fcntl64, int descriptor, int command, void* argument) {
  const Opened file = command == F_GETFD || command == F_SETFD ? Opened{} : opened_as(descriptor);
  auto* lock = static_cast<struct flock*>(argument);
  const Family family = command >= F_OFD_GETLK ? Family::open_file : Family::process;
  const bool tests = command == F_GETLK || command == F_OFD_GETLK;
  const bool sets = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW;
  if (file && (tests || sets) && !is_accessible(lock, sizeof *lock, tests ? Access::write : Access::read)) {
    return static_cast<int>(fail_with(EFAULT));
  }
  switch (file ? command : -1) {
    case F_GETFL: return static_cast<int>(seek(file, 0, Seeking::get_flags));
    case F_SETFL: return set_flags(file, reinterpret_cast<off_t>(argument));
    case F_GETLK:
    case F_OFD_GETLK: return test_lock(file, *lock, family);
    case F_SETLK:
    case F_OFD_SETLK: return take_lock(file, files::to_lock(*lock, family), false);
    case F_SETLKW:
    case F_OFD_SETLKW: return take_lock(file, files::to_lock(*lock, family), true);
    default: return real_fcntl64(descriptor, command, argument);
  }
}

WEIR_SERVE(int, flock, int descriptor, int how) {
  const Opened file = opened_as(descriptor);
  const int kind = how & ~LOCK_NB;
  if (!file || (kind != LOCK_SH && kind != LOCK_EX && kind != LOCK_UN)) return real_flock(descriptor, how);
  const uint8_t type = kind == LOCK_UN ? F_UNLCK : (kind == LOCK_EX ? F_WRLCK : F_RDLCK);
  return take_lock(file, {0, 0, 0, 0, type, SEEK_SET, Family::flock}, (how & LOCK_NB) == 0);
}

WEIR_SERVE(int, lockf64, int descriptor, int command, off_t size) {
  const Opened file = opened_as(descriptor);
  if (!file || command < F_ULOCK || command > F_TEST) return real_lockf64(descriptor, command, size);
  struct flock lock {
    static_cast<short>(command == F_ULOCK ? F_UNLCK : F_WRLCK), SEEK_CUR, 0, size, 0
  };
  if (command != F_TEST) return take_lock(file, files::to_lock(lock, Family::process), command == F_LOCK);
  if (test_lock(file, lock, Family::process) != 0) return -1;
  return lock.l_type == F_UNLCK ? 0 : static_cast<int>(fail_with(EACCES));
}

/// Without FUSE a mapping is a copy, so it cannot be written through, and does not show later writes.
WEIR_SERVE(void*, mmap64, void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  const auto page = static_cast<off_t>(cpu::page_size());
  const Opened file = (flags & MAP_ANONYMOUS) != 0 ? Opened{} : opened_as(descriptor);
  if (!file) return real_mmap64(address, size, protection, flags, descriptor, offset);
  const auto refuse = [](int error_number) { return reinterpret_cast<void*>(fail_with(error_number)); };
  FileCall examination{Op::stat};
  const off_t mode = seek(file, 0, Seeking::get_flags);
  if (mode < 0 || on_file(file, examination) != 0) return MAP_FAILED;
  if (offset < 0 || offset % page != 0) return refuse(EINVAL);
  if ((mode & O_ACCMODE) == O_WRONLY) return refuse(EACCES);
  if (!S_ISREG(examination.call.status.mode)) return refuse(ENODEV);

  guest::PathText path;
  path << FileLookup{descriptor}.path();
  if (const auto same =
          open_through_kernel(path.c_str(), examination.call.status.node, static_cast<int>(mode & O_ACCMODE))) {
    return real_mmap64(address, size, protection, flags, same.get(), offset);
  }
  if ((flags & MAP_TYPE) != MAP_PRIVATE && (protection & PROT_WRITE) != 0)
    return refuse((mode & O_ACCMODE) == O_RDONLY ? EACCES : ENODEV);
  void* copy =
      real_mmap64(address, size, PROT_READ | PROT_WRITE, (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return copy;
  const size_t whole = (size + page - 1) / page * page;
  ssize_t moved = 1;
  for (size_t done = 0; moved > 0 && done < whole; done += static_cast<size_t>(moved)) {
    moved =
        transfer_one(Op::read, file, static_cast<char*>(copy) + done, whole - done, offset + static_cast<off_t>(done));
  }
  if (moved >= 0 && ::mprotect(copy, size, protection) == 0) return copy;
  guest::unmap_memory(copy, size);
  return MAP_FAILED;
}

}  // namespace weir::intercept::store
