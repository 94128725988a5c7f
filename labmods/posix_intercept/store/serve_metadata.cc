// Calls on names and attributes.
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "guest/arch/system_call_table.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "sharing.hpp"

#define WEIR_UNPACK(...) __VA_ARGS__

/// Serves a function that has a `path`, which starts at `from`. `arguments` may use `at` for that.
#define WEIR_SERVE_PATH(Returned, name, parameters, from, arguments, server, ...)                     \
  WEIR_SERVE(Returned, name, WEIR_UNPACK parameters) {                                                \
    const char* const given = path;                                                                   \
    const auto otherwise = [&]([[maybe_unused]] int at, const char* found) -> long {                  \
      path = found;                                                                                   \
      return real_##name arguments;                                                                   \
    };                                                                                                \
    return static_cast<Returned>(server(Subject{from, given, otherwise} __VA_OPT__(, ) __VA_ARGS__)); \
  }

/// Serves a function that has a descriptor, `file`.
#define WEIR_SERVE_OPEN(Returned, name, parameters, arguments, server, ...)                                   \
  WEIR_SERVE(Returned, name, WEIR_UNPACK parameters) {                                                        \
    const auto otherwise = [&](int, const char*) -> long { return real_##name arguments; };                   \
    return static_cast<Returned>(server(Subject{file, nullptr, otherwise, true} __VA_OPT__(, ) __VA_ARGS__)); \
  }

namespace weir::intercept::store {
namespace {

using files::Attribute;
using Path = const char*;

constexpr int cwd = AT_FDCWD;
constexpr int no_follow = AT_SYMLINK_NOFOLLOW;
/// "weir", as statfs gives a file system's type.
constexpr long own_magic = 0x77656972;

/// What a call is about.
struct Subject {
  int descriptor;
  Path path;
  Otherwise otherwise;
  bool is_open_file = false;

  long send(FileCall& file_call) const {
    if (!is_open_file) return on_path(descriptor, path, file_call, otherwise);
    const auto real = [&] {
      file_call.store = {};
      return otherwise(descriptor, path);
    };
    return on_descriptor(
        descriptor, [&](const Opened& file) { return on_file(file, file_call); }, real);
  }
};

long plainly(Subject subject, FileCall file_call) { return subject.send(file_call); }

long examine(Subject subject, void* status, int flags = 0) {
  FileCall file_call{Op::stat, {}, flags};
  const long result = subject.send(file_call);
  if (result != 0 || file_call.store.empty()) return result;
  if (!is_writable(status, sizeof(struct stat))) return fail_with(EFAULT);
  *static_cast<struct stat*>(status) = files::to_stat(file_call.call.status, store_at(file_call.store)->device());
  return 0;
}

long examine_further(Subject subject, struct statx* out, int flags) {
  FileCall file_call{Op::stat, {}, flags};
  const long result = subject.send(file_call);
  if (result != 0 || file_call.store.empty()) return result;
  if (!is_writable(out, sizeof *out)) return fail_with(EFAULT);
  const struct stat status = files::to_stat(file_call.call.status, store_at(file_call.store)->device());
  const auto time_of = [](const timespec& time) {
    return statx_timestamp{time.tv_sec, static_cast<uint32_t>(time.tv_nsec), 0};
  };
  *out = {};
  out->stx_mask = STATX_BASIC_STATS;
  out->stx_blksize = static_cast<uint32_t>(status.st_blksize);
  out->stx_nlink = static_cast<uint32_t>(status.st_nlink);
  out->stx_uid = status.st_uid;
  out->stx_gid = status.st_gid;
  out->stx_mode = static_cast<uint16_t>(status.st_mode);
  out->stx_ino = status.st_ino;
  out->stx_size = static_cast<uint64_t>(status.st_size);
  out->stx_blocks = static_cast<uint64_t>(status.st_blocks);
  out->stx_atime = time_of(status.st_atim);
  out->stx_mtime = time_of(status.st_mtim);
  out->stx_ctime = time_of(status.st_ctim);
  out->stx_rdev_major = major(status.st_rdev);
  out->stx_rdev_minor = minor(status.st_rdev);
  out->stx_dev_major = major(status.st_dev);
  out->stx_dev_minor = minor(status.st_dev);
  return 0;
}

/// Fills whichever is not null.
long measure(Subject subject, struct statvfs* portable, struct statfs* own) {
  files::Space space{};
  FileCall file_call{.op = Op::statfs, .room = std::as_writable_bytes(std::span{&space, 1})};
  const long result = subject.send(file_call);
  if (result < 0 || file_call.store.empty()) return result;
  if (portable == nullptr && !is_writable(own, sizeof *own)) return fail_with(EFAULT);
  const struct statvfs found = files::to_statvfs(space);
  if (portable != nullptr) *portable = found;
  const auto unit = static_cast<long>(found.f_bsize);
  if (own != nullptr) {
    const long magic = kernel_device(*store_at(file_call.store)) != 0 ? FUSE_SUPER_MAGIC : own_magic;
    *own = {magic,         unit, found.f_blocks,      found.f_bfree, found.f_bavail, found.f_files,
            found.f_ffree, {},   files::longest_name, unit,          ST_NOSUID,      {}};
  }
  return 0;
}

long check_access(Subject subject, int mode, int flags = 0) {
  return plainly(subject, {Op::access, {.mode = static_cast<uint32_t>(mode)}, flags});
}

[[gnu::noinline]] long read_own_link(Subject subject, char* text, size_t size) {
  guest::PathText whole;
  FileCall file_call{Op::readlink};
  const bool has_name = find_whole_path(cwd, subject.path, whole, file_call, subject.otherwise) >= 0;
  if (!has_name && errno != ENOENT) return -1;
  if (!has_name) whole << FileLookup{number_in<int>(guest::base_name(subject.path))}.path() << guest::deleted_mark;
  size = std::min(size, whole.size());
  if (!is_writable(text, size)) return fail_with(EFAULT);
  std::memcpy(text, whole.c_str(), size);
  return static_cast<long>(size);
}

long read_link(Subject subject, char* text, size_t size, size_t room = SIZE_MAX) {
  if (size == 0 || size > room) return subject.otherwise(subject.descriptor, subject.path);
  if (names_own_link(subject.path)) return read_own_link(subject, text, size);
  size = std::min(size, files::longest_path);
  FileCall file_call{.op = Op::readlink, .at_flags = no_follow, .room = {reinterpret_cast<std::byte*>(text), size}};
  const long length = subject.send(file_call);
  return !file_call.store.empty() ? std::min(length, static_cast<long>(size)) : length;
}

long on_name(Subject subject, Op op, mode_t mode = 0, dev_t device = 0) {
  return plainly(subject, {op, {.first = static_cast<int64_t>(device), .mode = mode & ~creation_mask()}, no_follow});
}

long remove_either(Subject subject) {
  const long result = on_name(subject, Op::unlink);
  return result < 0 && errno == EISDIR ? on_name(subject, Op::rmdir) : result;
}

long make_link(Subject subject, Path text) {
  return is_readable_text(text, SIZE_MAX) ? plainly(subject, {Op::symlink, {}, no_follow, text}) : fail_with(EFAULT);
}
long set_mode(Subject subject, mode_t mode, int flags = 0) {
  return plainly(subject, {Op::chmod, {.mode = mode}, flags});
}
long set_owner(Subject subject, uid_t user, gid_t group, int flags = 0) {
  return plainly(subject, {Op::chown, {.user = user, .group = group}, flags});
}
long set_size(Subject subject, off_t size) { return plainly(subject, {Op::truncate, {.first = size}}); }

long set_times(Subject subject, const timespec* times, int flags = 0) {
  const std::array<timespec, 2> now{{{0, UTIME_NOW}, {0, UTIME_NOW}}};
  if (times == nullptr) times = now.data();
  if (!is_readable(times, sizeof now)) return fail_with(EFAULT);
  FileCall file_call{Op::utime, {}, flags};
  if (files::set_times(file_call.call, times[0], times[1])) return subject.send(file_call);
  // The kernel's own files may well take such a time.
  file_call.op = Op::stat;
  const long result = subject.send(file_call);
  return result < 0 || file_call.store.empty() ? result : fail_with(EINVAL);
}

long set_coarse_times(Subject subject, const timeval* times, int flags = 0) {
  if (times == nullptr) return set_times(subject, nullptr, flags);
  const std::array<timespec, 2> fine{
      {{times[0].tv_sec, times[0].tv_usec * 1000}, {times[1].tv_sec, times[1].tv_usec * 1000}}};
  return set_times(subject, fine.data(), flags);
}

long set_seconds(Subject subject, const utimbuf* times) {
  if (times == nullptr) return set_times(subject, nullptr);
  const std::array<timespec, 2> fine{{{times->actime, 0}, {times->modtime, 0}}};
  return set_times(subject, fine.data());
}

long use_attribute(Subject subject, int at_flags, Attribute action, const char* key, const void* value = nullptr,
                   size_t size = 0, int flags = 0) {
  const bool is_set = action == Attribute::set;
  if (action != Attribute::list && !is_readable_text(key, SIZE_MAX)) return fail_with(EFAULT);
  if (is_set && value == nullptr && size > 0) return fail_with(EFAULT);
  if (is_set && size > files::largest_attribute) return fail_with(E2BIG);
  const std::span bytes{static_cast<std::byte*>(const_cast<void*>(value)),
                        value != nullptr ? std::min(size, files::largest_attribute) : 0};
  FileCall file_call{Op::xattr,
                     {.first = std::ssize(bytes), .option = uint32_t(action), .mode = static_cast<uint32_t>(flags)},
                     at_flags,
                     key != nullptr ? key : ""};
  if (is_set) {
    file_call.sent = bytes;
  } else {
    file_call.room = bytes;
  }
  return subject.send(file_call);
}

}  // namespace

// clang-format off
WEIR_SERVE_PATH(int, stat64, (Path path, void* status), cwd, (path, status), examine, status)
WEIR_SERVE_PATH(int, lstat64, (Path path, void* status), cwd, (path, status), examine, status, no_follow)
WEIR_SERVE_OPEN(int, fstat64, (int file, void* status), (file, status), examine, status)
WEIR_SERVE_PATH(int, fstatat64, (int from, Path path, void* status, int flags), from, (at, path, status, flags),
                examine, status, flags)
WEIR_SERVE_PATH(int, statx, (int from, Path path, int flags, unsigned mask, struct statx* status), from,
                (at, path, flags, mask, status), examine_further, status, flags)
WEIR_SERVE_PATH(int, __xstat64, (int version, Path path, void* status), cwd, (version, path, status), examine, status)
WEIR_SERVE_PATH(int, __lxstat64, (int version, Path path, void* status), cwd, (version, path, status),
                examine, status, no_follow)
WEIR_SERVE_OPEN(int, __fxstat64, (int version, int file, void* status), (version, file, status), examine, status)
WEIR_SERVE_PATH(int, __fxstatat64, (int version, int from, Path path, void* status, int flags), from,
                (version, at, path, status, flags), examine, status, flags)
WEIR_SERVE_PATH(int, statfs64, (Path path, struct statfs* space), cwd, (path, space), measure, nullptr, space)
WEIR_SERVE_OPEN(int, fstatfs64, (int file, struct statfs* space), (file, space), measure, nullptr, space)
WEIR_SERVE_PATH(int, statvfs64, (Path path, struct statvfs* space), cwd, (path, space), measure, space, nullptr)
WEIR_SERVE_OPEN(int, fstatvfs64, (int file, struct statvfs* space), (file, space), measure, space, nullptr)

WEIR_SERVE_PATH(int, access, (Path path, int mode), cwd, (path, mode), check_access, mode)
WEIR_SERVE_PATH(int, euidaccess, (Path path, int mode), cwd, (path, mode), check_access, mode)
WEIR_SERVE_PATH(int, faccessat, (int from, Path path, int mode, int flags), from, (at, path, mode, flags),
                check_access, mode, flags)
WEIR_SERVE_PATH(ssize_t, readlink, (Path path, char* text, size_t size), cwd, (path, text, size), read_link, text, size)
WEIR_SERVE_PATH(ssize_t, readlinkat, (int from, Path path, char* text, size_t size), from, (at, path, text, size),
                read_link, text, size)
WEIR_SERVE_PATH(ssize_t, __readlink_chk, (Path path, char* text, size_t size, size_t room), cwd,
                (path, text, size, room), read_link, text, size, room)
WEIR_SERVE_PATH(ssize_t, __readlinkat_chk, (int from, Path path, char* text, size_t size, size_t room), from,
                (at, path, text, size, room), read_link, text, size, room)

WEIR_SERVE_PATH(int, unlink, (Path path), cwd, (path), on_name, Op::unlink)
WEIR_SERVE_PATH(int, rmdir, (Path path), cwd, (path), on_name, Op::rmdir)
WEIR_SERVE_PATH(int, remove, (Path path), cwd, (path), remove_either)
WEIR_SERVE_PATH(int, unlinkat, (int from, Path path, int flags), from, (at, path, flags),
                on_name, (flags & AT_REMOVEDIR) != 0 ? Op::rmdir : Op::unlink)
WEIR_SERVE_PATH(int, mkdir, (Path path, mode_t mode), cwd, (path, mode), on_name, Op::mkdir, mode)
WEIR_SERVE_PATH(int, mkdirat, (int from, Path path, mode_t mode), from, (at, path, mode), on_name, Op::mkdir, mode)
WEIR_SERVE_PATH(int, mknod, (Path path, mode_t mode, dev_t device), cwd, (path, mode, device),
                on_name, Op::mknod, mode, device)
WEIR_SERVE_PATH(int, mknodat, (int from, Path path, mode_t mode, dev_t device), from, (at, path, mode, device),
                on_name, Op::mknod, mode, device)
WEIR_SERVE_PATH(int, mkfifo, (Path path, mode_t mode), cwd, (path, mode), on_name, Op::mknod, mode | S_IFIFO)
WEIR_SERVE_PATH(int, mkfifoat, (int from, Path path, mode_t mode), from, (at, path, mode),
                on_name, Op::mknod, mode | S_IFIFO)
WEIR_SERVE_PATH(int, symlink, (Path text, Path path), cwd, (text, path), make_link, text)
WEIR_SERVE_PATH(int, symlinkat, (Path text, int from, Path path), from, (text, at, path), make_link, text)

WEIR_SERVE_PATH(int, chmod, (Path path, mode_t mode), cwd, (path, mode), set_mode, mode)
WEIR_SERVE_PATH(int, lchmod, (Path path, mode_t mode), cwd, (path, mode), set_mode, mode, no_follow)
WEIR_SERVE_OPEN(int, fchmod, (int file, mode_t mode), (file, mode), set_mode, mode)
WEIR_SERVE_PATH(int, fchmodat, (int from, Path path, mode_t mode, int flags), from, (at, path, mode, flags),
                set_mode, mode, flags)
WEIR_SERVE_PATH(int, chown, (Path path, uid_t user, gid_t group), cwd, (path, user, group), set_owner, user, group)
WEIR_SERVE_PATH(int, lchown, (Path path, uid_t user, gid_t group), cwd, (path, user, group),
                set_owner, user, group, no_follow)
WEIR_SERVE_OPEN(int, fchown, (int file, uid_t user, gid_t group), (file, user, group), set_owner, user, group)
WEIR_SERVE_PATH(int, fchownat, (int from, Path path, uid_t user, gid_t group, int flags), from,
                (at, path, user, group, flags), set_owner, user, group, flags)
WEIR_SERVE_PATH(int, utime, (Path path, const utimbuf* times), cwd, (path, times), set_seconds, times)
WEIR_SERVE_PATH(int, utimes, (Path path, const timeval* times), cwd, (path, times), set_coarse_times, times)
WEIR_SERVE_PATH(int, lutimes, (Path path, const timeval* times), cwd, (path, times), set_coarse_times, times, no_follow)
WEIR_SERVE_OPEN(int, futimes, (int file, const timeval* times), (file, times), set_coarse_times, times)
WEIR_SERVE_OPEN(int, futimens, (int file, const timespec* times), (file, times), set_times, times)
WEIR_SERVE_PATH(int, futimesat, (int from, Path path, const timeval* times), from, (at, path, times),
                set_coarse_times, times, path == nullptr ? AT_EMPTY_PATH : 0)
WEIR_SERVE_PATH(int, utimensat, (int from, Path path, const timespec* times, int flags), from, (at, path, times, flags),
                set_times, times, flags)
WEIR_SERVE_PATH(int, truncate64, (Path path, off_t size), cwd, (path, size), set_size, size)
WEIR_SERVE_OPEN(int, ftruncate64, (int file, off_t size), (file, size), set_size, size)

/// An extended attribute call in its three forms: on a path, on a link itself, and on a descriptor.
#define WEIR_SERVE_XATTR(Returned, name, parameters, arguments, ...)                                                   \
  WEIR_SERVE_PATH(Returned, name, (Path path, WEIR_UNPACK parameters), cwd, (path, WEIR_UNPACK arguments),             \
                  use_attribute, 0, __VA_ARGS__)                                                                       \
  WEIR_SERVE_PATH(Returned, l##name, (Path path, WEIR_UNPACK parameters), cwd, (path, WEIR_UNPACK arguments),          \
                  use_attribute, no_follow, __VA_ARGS__)                                                               \
  WEIR_SERVE_OPEN(Returned, f##name, (int file, WEIR_UNPACK parameters), (file, WEIR_UNPACK arguments),                \
                  use_attribute, 0, __VA_ARGS__)
WEIR_SERVE_XATTR(ssize_t, getxattr, (const char* key, void* value, size_t size), (key, value, size),
                 Attribute::get, key, value, size)
WEIR_SERVE_XATTR(int, setxattr, (const char* key, const void* value, size_t size, int flags), (key, value, size, flags),
                 Attribute::set, key, value, size, flags)
WEIR_SERVE_XATTR(ssize_t, listxattr, (char* keys, size_t size), (keys, size), Attribute::list, "", keys, size)
WEIR_SERVE_XATTR(int, removexattr, (const char* key), (key), Attribute::remove, key)
// clang-format on

WEIR_SERVE(int, renameat2, int from_at, Path from, int to_at, Path to, unsigned flags) {
  FileCall file_call{Op::rename, {.option = flags}, no_follow};
  return static_cast<int>(on_two_paths(from_at, from, to_at, to, file_call,
                                       [=](auto... paths) -> long { return real_renameat2(paths..., flags); }));
}
WEIR_SERVE(int, renameat, int from_at, Path from, int to_at, Path to) {
  return serve_renameat2(from_at, from, to_at, to, 0);
}
WEIR_SERVE(int, rename, Path from, Path to) { return serve_renameat2(cwd, from, cwd, to, 0); }

WEIR_SERVE(int, linkat, int from_at, Path from, int to_at, Path to, int flags) {
  FileCall file_call{Op::link, {}, (flags & AT_EMPTY_PATH) | ((flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : no_follow)};
  return static_cast<int>(on_two_paths(from_at, from, to_at, to, file_call,
                                       [=](auto... paths) -> long { return real_linkat(paths..., flags); }));
}
WEIR_SERVE(int, link, Path from, Path to) { return serve_linkat(cwd, from, cwd, to, 0); }

/// The limits that programs ask for are those of Linux's own file systems.
WEIR_SERVE(long, pathconf, Path path, int name) {
  FileCall file_call{Op::stat};
  const long result = on_path(cwd, path, file_call, [=](int, Path found) { return real_pathconf(found, name); });
  return result == 0 && !file_call.store.empty() ? real_pathconf("/", name) : result;
}

WEIR_SERVE(mode_t, umask, mode_t mask) {
  note_creation_mask(mask);
  return real_umask(mask);
}

int serve_openat64(int directory, Path path, int flags, mode_t mode);
off_t serve_lseek64(int descriptor, off_t offset, int whence);
int serve_fsync(int descriptor);

/// Returns 0 or an errno.
static int give_call_to_kernel(long number, const std::array<long, 6>& arguments) {
  const CallShape* shape = number != SYS_futex ? shape_of(number) : nullptr;
  if (shape == nullptr || shape->family != CallShape::Family::named) return 0;
  const auto give = [&](int8_t descriptor, int8_t path) {
    constexpr std::string_view what = "a call by syscall()";
    const int at = descriptor != CallShape::none ? static_cast<int>(arguments[descriptor]) : AT_FDCWD;
    return path != CallShape::none && arguments[path] != 0
               ? give_path_to_kernel(at, reinterpret_cast<Path>(arguments[path]), what)
               : give_to_kernel(at, what);
  };
  const int error = give(shape->descriptor, shape->path);
  return error != 0 ? error : give(shape->other_descriptor, shape->other_path);
}

/// For the calls that programs make this way because their C library was too old to have them.
WEIR_SERVE(long, syscall, long number, long first, long second, long third, long fourth, long fifth, long sixth) {
  const auto at = static_cast<int>(first);
  const auto* path = reinterpret_cast<Path>(second);
  const auto narrow = [](long argument) { return static_cast<int>(argument); };
  switch (number) {
    case SYS_statx: return serve_statx(at, path, narrow(third), narrow(fourth), reinterpret_cast<struct statx*>(fifth));
    case SYS_newfstatat: return serve_fstatat64(at, path, reinterpret_cast<void*>(third), narrow(fourth));
    case SYS_renameat2: return serve_renameat2(at, path, narrow(third), reinterpret_cast<Path>(fourth), narrow(fifth));
    case SYS_faccessat2: return serve_faccessat(at, path, narrow(third), narrow(fourth));
    case SYS_openat: return serve_openat64(at, path, narrow(third), narrow(fourth));
    case SYS_close: return closing(at, [=] { return real_syscall(number, first, 0, 0, 0, 0, 0); });
    case SYS_fstat: return serve_fstat64(at, reinterpret_cast<void*>(second));
    case SYS_lseek: return serve_lseek64(at, second, narrow(third));
    case SYS_fsync:
    case SYS_fdatasync: return opened_as(at) ? serve_fsync(at) : real_syscall(number, first, 0, 0, 0, 0, 0);
    case SYS_dup: return opened_as(at) ? ::dup(at) : real_syscall(number, first, 0, 0, 0, 0, 0);
    case SYS_fcntl:
      return opened_as(at) ? ::fcntl(at, narrow(second), third) : real_syscall(number, first, second, third, 0, 0, 0);
    default: break;
  }
  if (const int error = give_call_to_kernel(number, {first, second, third, fourth, fifth, sixth}); error != 0)
    return fail_with(error);
  return real_syscall(number, first, second, third, fourth, fifth, sixth);
}

WEIR_WRAP_FOR_DOOR(umask)

}  // namespace weir::intercept::store
