// Opening, and what is done with an open file.
#include <unistd.h>

#include <climits>

#include "labmods/posix_intercept/pointers.hpp"
#include "sharing.hpp"

namespace weir::intercept::store {
namespace {

using files::Seeking;
using Real = FunctionRef<long()>;

/// For the calls that have an offset, which may not be negative.
off_t positional(off_t offset) { return offset < 0 ? -2 : offset; }

/// The kernel refuses bad arguments before it looks at the descriptor, so those are left to it.
ssize_t transfer_one(Op op, int descriptor, const void* buffer, size_t size, off_t offset, Real real) {
  const iovec part{const_cast<void*>(buffer), size};
  return offset < -1 ? real() : transfer(op, descriptor, {&part, 1}, offset, 0, real);
}

ssize_t transfer_many(Op op, int descriptor, const iovec* parts, int count, off_t offset, int flags, Real real) {
  if (!opened_as(descriptor)) return real();
  if (count < 0 || count > IOV_MAX || offset < -1) return fail_with(EINVAL);
  if (!is_readable(parts, count * sizeof *parts)) return fail_with(EFAULT);
  if ((flags & ~(RWF_APPEND | RWF_DSYNC | RWF_SYNC | RWF_HIPRI)) != 0)
    return move_to_kernel(descriptor) ? real() : fail_with(EOPNOTSUPP);
  const uint32_t own_flags = ((flags & RWF_APPEND) != 0 ? files::flag::append : 0) |
                             ((flags & (RWF_DSYNC | RWF_SYNC)) != 0 ? files::flag::durable : 0);
  return transfer(op, descriptor, {parts, static_cast<size_t>(count)}, offset, own_flags, real);
}

long send_or(int descriptor, FileCall file_call, Real real) {
  return on_descriptor(
      descriptor, [&](const Opened& file) { return on_file(file, file_call); }, real);
}

long allocate(int descriptor, int mode, off_t offset, off_t size, Real real) {
  return send_or(descriptor, {Op::fallocate, {.first = offset, .second = size, .option = static_cast<uint32_t>(mode)}},
                 real);
}

long seek_or(int descriptor, off_t offset, int whence, Real real) {
  const auto serve = [=](const Opened& file) {
    return whence < SEEK_SET || whence > SEEK_HOLE ? fail_with(EINVAL) : seek(file, offset, Seeking(whence));
  };
  return on_descriptor(descriptor, serve, real);
}

/// The placeholder would seem to be an empty directory.
long list_through_kernel(int descriptor, Real real) {
  const int error = give_to_kernel(descriptor, "getdents");
  return error != 0 ? fail_with(error) : real();
}

}  // namespace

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

#define WEIR_UNPACK(...) __VA_ARGS__

/// Serves a function whose first parameter is a descriptor. `server` takes the C library's call as its last argument.
#define WEIR_SERVE_FILE(Returned, name, parameters, arguments, server, ...)                    \
  WEIR_SERVE(Returned, name, int descriptor WEIR_UNPACK parameters) {                          \
    const auto real = [&]() -> long { return real_##name(descriptor WEIR_UNPACK arguments); }; \
    return static_cast<Returned>(server(__VA_ARGS__, real));                                   \
  }

// clang-format off
WEIR_SERVE_FILE(ssize_t, read, (, void* buffer, size_t size), (, buffer, size),
                transfer_one, Op::read, descriptor, buffer, size, -1)
WEIR_SERVE_FILE(ssize_t, write, (, const void* buffer, size_t size), (, buffer, size),
                transfer_one, Op::write, descriptor, buffer, size, -1)
WEIR_SERVE_FILE(ssize_t, pread64, (, void* buffer, size_t size, off_t offset), (, buffer, size, offset),
                transfer_one, Op::read, descriptor, buffer, size, positional(offset))
WEIR_SERVE_FILE(ssize_t, pwrite64, (, const void* buffer, size_t size, off_t offset), (, buffer, size, offset),
                transfer_one, Op::write, descriptor, buffer, size, positional(offset))
WEIR_SERVE_FILE(ssize_t, readv, (, const iovec* parts, int count), (, parts, count),
                transfer_many, Op::read, descriptor, parts, count, -1, 0)
WEIR_SERVE_FILE(ssize_t, writev, (, const iovec* parts, int count), (, parts, count),
                transfer_many, Op::write, descriptor, parts, count, -1, 0)
WEIR_SERVE_FILE(ssize_t, preadv64, (, const iovec* parts, int count, off_t offset), (, parts, count, offset),
                transfer_many, Op::read, descriptor, parts, count, positional(offset), 0)
WEIR_SERVE_FILE(ssize_t, pwritev64, (, const iovec* parts, int count, off_t offset), (, parts, count, offset),
                transfer_many, Op::write, descriptor, parts, count, positional(offset), 0)
WEIR_SERVE_FILE(ssize_t, preadv64v2, (, const iovec* parts, int count, off_t offset, int flags),
                (, parts, count, offset, flags), transfer_many, Op::read, descriptor, parts, count, offset, flags)
WEIR_SERVE_FILE(ssize_t, pwritev64v2, (, const iovec* parts, int count, off_t offset, int flags),
                (, parts, count, offset, flags), transfer_many, Op::write, descriptor, parts, count, offset, flags)
WEIR_SERVE_FILE(off_t, lseek64, (, off_t offset, int whence), (, offset, whence), seek_or, descriptor, offset, whence)
WEIR_SERVE_FILE(int, fsync, (), (), send_or, descriptor, {Op::sync})
WEIR_SERVE_FILE(int, fdatasync, (), (), send_or, descriptor, {Op::sync})
WEIR_SERVE_FILE(int, fallocate64, (, int mode, off_t offset, off_t size), (, mode, offset, size),
                allocate, descriptor, mode, offset, size)
WEIR_SERVE_FILE(ssize_t, getdents64, (, void* entries, size_t size), (, entries, size), list_through_kernel, descriptor)
// clang-format on

WEIR_SERVE(int, posix_fallocate64, int descriptor, off_t offset, off_t size) {
  const auto real = [=] { return with_errno(-real_posix_fallocate64(descriptor, offset, size)); };
  return allocate(descriptor, 0, offset, size, real) == 0 ? 0 : errno;
}

// The kernel writes mapped pages back, but passes neither call on to a FUSE mount.
WEIR_SERVE(int, syncfs, int descriptor) {
  const Opened file = opened_as(descriptor);
  FileCall file_call{Op::sync};
  if (!file && real_syncfs(descriptor) != 0) return -1;
  return file.store != nullptr ? static_cast<int>(on_file({.store = file.store}, file_call)) : 0;
}
WEIR_SERVE(void, sync) {
  real_sync();
  FileCall file_call{Op::sync};
  for (Store& store : stores()) on_file({.store = &store}, file_call);
}

/// Without FUSE a mapping is a copy, so it cannot be written through, and does not show later writes.
WEIR_SERVE(void*, mmap64, void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  const auto page = static_cast<off_t>(cpu::page_size());
  const Opened file = (flags & MAP_ANONYMOUS) != 0 ? Opened{} : shared(descriptor);
  if (!file) return real_mmap64(address, size, protection, flags, descriptor, offset);
  const auto refuse = [](int error_number) { return reinterpret_cast<void*>(fail_with(error_number)); };
  FileCall examination{Op::stat};
  const off_t mode = seek(file, 0, Seeking::get_flags);
  if (mode < 0 || on_file(file, examination) != 0) return MAP_FAILED;
  if (offset < 0 || offset % page != 0) return refuse(EINVAL);
  if ((mode & O_ACCMODE) == O_WRONLY) return refuse(EACCES);
  if (!S_ISREG(examination.call.status.mode)) return refuse(ENODEV);

  if (const guest::ScopedDescriptor same = reopen_through_kernel(file))
    return real_mmap64(address, size, protection, flags, same.get(), offset);
  if ((flags & MAP_TYPE) != MAP_PRIVATE && (protection & PROT_WRITE) != 0) {
    if ((mode & O_ACCMODE) == O_RDONLY) return refuse(EACCES);
    say_that_fuse_is_needed(*file.store, "a shared writable mapping");
    return refuse(ENODEV);
  }
  void* copy =
      real_mmap64(address, size, PROT_READ | PROT_WRITE, (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return copy;
  const size_t whole = (size + page - 1) / page * page;
  ssize_t moved = 1;
  for (size_t done = 0; moved > 0 && done < whole; done += static_cast<size_t>(moved)) {
    moved = serve_pread64(descriptor, static_cast<char*>(copy) + done, whole - done, offset + static_cast<off_t>(done));
  }
  if (moved >= 0 && ::mprotect(copy, size, protection) == 0) return copy;
  guest::unmap_memory(copy, size);
  return MAP_FAILED;
}

}  // namespace weir::intercept::store
