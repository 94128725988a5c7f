// Metadata calls, and the sync family.
#include <sys/types.h>

#include <cerrno>
#include <climits>
#include <cstdlib>

#include "exact.hpp"
#include "files.hpp"
#include "metadata.hpp"
#include "paths.hpp"
#include "stat_route.hpp"
#include "wrap.hpp"

#define WEIR_UNPACK(...) __VA_ARGS__

/// Wraps a function that is charged as `op` on `targets`, and is otherwise left as it is.
#define WEIR_CHARGE(Returned, name, parameters, arguments, op, ...)             \
  WEIR_WRAP(Returned, name, WEIR_UNPACK parameters) {                           \
    if (spends_lease(Op::op, __VA_ARGS__)) return next_##name arguments;        \
    return static_cast<Returned>(charged(                                       \
        Op::op, [&]() -> long { return next_##name arguments; }, __VA_ARGS__)); \
  }

namespace weir::intercept {
namespace {

using Path = const char*;

template <class... Targets>
[[gnu::always_inline]] inline bool spends_lease(Op op, const Target& target, const Targets&... /*others*/) {
  return op == Op::stat && target.path != nullptr && spend_on_stat(target.descriptor, target.path);
}

template <class... Targets>
long charged(Op op, FunctionRef<long()> call, const Targets&... targets) {
  const long result = govern_call(op, targets..., call);
  if (op == Op::rename || op == Op::symlink) distrust_known_directories();
  return result;
}

template <class Call>
char* govern_returning_text(Op op, Path& path, Call call) {
  char* text = nullptr;
  govern_call(op, named(path), [&] { return (text = call()) != nullptr ? 0L : -1L; });
  return text;
}

/// The C library's realpath would read links past the wrappers, and give the real path. Nothing if its answer is right.
[[gnu::noinline]] std::optional<char*> redirected_realpath(Path path, char* text) {
  std::optional<char*> found;
  Target target = named(path);
  target.copy.takes_answer = true;
  const long result = call_implied(Op::access, target, [&](const guest::Location& location) -> long {
    if (location.actual() == nullptr && !location.is_known_to_exist()) return 0;
    if (location.actual() != nullptr && with_errno(bare_access(location.actual(), F_OK)) < 0) return -1;
    const size_t size = location.named().size() + 1;
    found = text != nullptr ? text : static_cast<char*>(std::malloc(size));
    if (*found != nullptr) std::memcpy(*found, location.named().data(), size);
    return 0;
  });
  // Callers rely on what the C library leaves in their buffer when a name is missing.
  return result < 0 && (text == nullptr || needs(Needs::redirects) || errno != ENOENT) ? nullptr : found;
}

}  // namespace

// clang-format off
WEIR_CHARGE(int, fsync, (int file), (file), sync, opened(file))
WEIR_CHARGE(int, fdatasync, (int file), (file), sync, opened(file))
WEIR_CHARGE(int, syncfs, (int file), (file), sync, opened(file))
WEIR_CHARGE(int, sync_file_range, (int file, off_t offset, off_t size, unsigned flags), (file, offset, size, flags),
            sync, opened(file))

WEIR_CHARGE(int, stat64, (Path path, void* status), (path, status), stat, named(path).into_stat(status))
WEIR_CHARGE(int, lstat64, (Path path, void* status), (path, status), stat, named(path).itself().into_stat(status))
WEIR_CHARGE(int, fstat64, (int file, void* status), (file, status), stat, opened(file).into_stat(status))
WEIR_CHARGE(int, fstatat64, (int at, Path path, void* status, int flags), (at, path, status, flags),
            stat, named(at, path).with(flags).into_stat(status))
WEIR_CHARGE(int, statx, (int at, Path path, int flags, unsigned mask, void* status), (at, path, flags, mask, status),
            stat, named(at, path).with(flags).into(AnswerForm::statx, status, sizeof(struct statx)))
WEIR_CHARGE(int, __xstat64, (int version, Path path, void* status), (version, path, status),
            stat, named(path).into_stat(status))
WEIR_CHARGE(int, __lxstat64, (int version, Path path, void* status), (version, path, status),
            stat, named(path).itself().into_stat(status))
WEIR_CHARGE(int, __fxstat64, (int version, int file, void* status), (version, file, status),
            stat, opened(file).into_stat(status))
WEIR_CHARGE(int, __fxstatat64, (int version, int at, Path path, void* status, int flags),
            (version, at, path, status, flags), stat, named(at, path).with(flags).into_stat(status))
WEIR_CHARGE(int, statfs64, (Path path, void* status), (path, status), statfs, named(path))
WEIR_CHARGE(int, fstatfs64, (int file, void* status), (file, status), statfs, opened(file))
WEIR_CHARGE(int, statvfs64, (Path path, void* status), (path, status), statfs, named(path))
WEIR_CHARGE(int, fstatvfs64, (int file, void* status), (file, status), statfs, opened(file))

WEIR_CHARGE(int, access, (Path path, int mode), (path, mode),
            access, named(path).with(0, mode).into(AnswerForm::nothing))
WEIR_CHARGE(int, euidaccess, (Path path, int mode), (path, mode),
            access, named(path).with(0, mode).into(AnswerForm::nothing))
WEIR_CHARGE(int, faccessat, (int at, Path path, int mode, int flags), (at, path, mode, flags),
            access, named(at, path).with(flags, mode).into(AnswerForm::nothing))
WEIR_CHARGE(ssize_t, readlink, (Path path, char* text, size_t size), (path, text, size),
            readlink, named(path).into(AnswerForm::text, text, size))
WEIR_CHARGE(ssize_t, readlinkat, (int at, Path path, char* text, size_t size), (at, path, text, size),
            readlink, named(at, path).into(AnswerForm::text, text, size))
WEIR_CHARGE(ssize_t, __readlink_chk, (Path path, char* text, size_t size, size_t room), (path, text, size, room),
            readlink, named(path).into(AnswerForm::text, text, std::min(size, room)))
WEIR_CHARGE(ssize_t, __readlinkat_chk, (int at, Path path, char* text, size_t size, size_t room),
            (at, path, text, size, room), readlink, named(at, path).into(AnswerForm::text, text, std::min(size, room)))
WEIR_CHARGE(ssize_t, getdents64, (int file, void* entries, size_t size), (file, entries, size),
            readdir, opened(file).into(AnswerForm::entries, entries, size))

WEIR_CHARGE(int, unlink, (Path path), (path), unlink, named(path))
WEIR_CHARGE(int, remove, (Path path), (path), unlink, named(path))
WEIR_CHARGE(int, rmdir, (Path path), (path), rmdir, named(path))
WEIR_CHARGE(int, mkdir, (Path path, mode_t mode), (path, mode), mkdir, named(path).with(0, mode))
WEIR_CHARGE(int, mkdirat, (int at, Path path, mode_t mode), (at, path, mode), mkdir, named(at, path).with(0, mode))
WEIR_CHARGE(int, mknod, (Path path, mode_t mode, dev_t device), (path, mode, device), mknod, named(path).with(0, mode))
WEIR_CHARGE(int, mknodat, (int at, Path path, mode_t mode, dev_t device), (at, path, mode, device),
            mknod, named(at, path).with(0, mode))
WEIR_CHARGE(int, __xmknod, (int version, Path path, mode_t mode, dev_t* device), (version, path, mode, device),
            mknod, named(path).with(0, mode))
WEIR_CHARGE(int, __xmknodat, (int version, int at, Path path, mode_t mode, dev_t* device),
            (version, at, path, mode, device), mknod, named(at, path).with(0, mode))
WEIR_CHARGE(int, mkfifo, (Path path, mode_t mode), (path, mode), mknod, named(path).with(0, mode | S_IFIFO))
WEIR_CHARGE(int, mkfifoat, (int at, Path path, mode_t mode), (at, path, mode),
            mknod, named(at, path).with(0, mode | S_IFIFO))
WEIR_CHARGE(int, rename, (Path from, Path to), (from, to), rename, named(from), named(to))
WEIR_CHARGE(int, renameat, (int from_at, Path from, int to_at, Path to), (from_at, from, to_at, to),
            rename, named(from_at, from), named(to_at, to))
WEIR_CHARGE(int, renameat2, (int from_at, Path from, int to_at, Path to, unsigned flags),
            (from_at, from, to_at, to, flags), rename, named(from_at, from).with(flags), named(to_at, to))
WEIR_CHARGE(int, link, (Path from, Path to), (from, to), link, named(to), named(from))
WEIR_CHARGE(int, linkat, (int from_at, Path from, int to_at, Path to, int flags), (from_at, from, to_at, to, flags),
            link, named(to_at, to).with(flags), named(from_at, from))
WEIR_CHARGE(int, symlink, (Path text, Path path), (text, path), symlink, named(path).leading_to(text))
WEIR_CHARGE(int, symlinkat, (Path text, int at, Path path), (text, at, path), symlink, named(at, path).leading_to(text))

WEIR_CHARGE(int, chmod, (Path path, mode_t mode), (path, mode), chmod, named(path).with(0, mode))
WEIR_CHARGE(int, lchmod, (Path path, mode_t mode), (path, mode), chmod, named(path).with(0, mode).itself())
WEIR_CHARGE(int, fchmod, (int file, mode_t mode), (file, mode), chmod, opened(file).with(0, mode))
WEIR_CHARGE(int, fchmodat, (int at, Path path, mode_t mode, int flags), (at, path, mode, flags),
            chmod, named(at, path).with(flags, mode))
WEIR_CHARGE(int, chown, (Path path, uid_t user, gid_t group), (path, user, group), chown, named(path))
WEIR_CHARGE(int, lchown, (Path path, uid_t user, gid_t group), (path, user, group), chown, named(path).itself())
WEIR_CHARGE(int, fchown, (int file, uid_t user, gid_t group), (file, user, group), chown, opened(file))
WEIR_CHARGE(int, fchownat, (int at, Path path, uid_t user, gid_t group, int flags), (at, path, user, group, flags),
            chown, named(at, path).with(flags))
WEIR_CHARGE(int, utime, (Path path, const void* times), (path, times), utime, named(path))
WEIR_CHARGE(int, utimes, (Path path, const void* times), (path, times), utime, named(path))
WEIR_CHARGE(int, lutimes, (Path path, const void* times), (path, times), utime, named(path).itself())
WEIR_CHARGE(int, futimes, (int file, const void* times), (file, times), utime, opened(file))
WEIR_CHARGE(int, futimens, (int file, const void* times), (file, times), utime, opened(file))
WEIR_CHARGE(int, futimesat, (int at, Path path, const void* times), (at, path, times), utime, named(at, path))
WEIR_CHARGE(int, utimensat, (int at, Path path, const void* times, int flags), (at, path, times, flags),
            utime, named(at, path).with(flags))
WEIR_CHARGE(int, truncate64, (Path path, off_t size), (path, size), truncate, named(path).from(size))
WEIR_CHARGE(int, ftruncate64, (int file, off_t size), (file, size), truncate, opened(file).from(size))
WEIR_CHARGE(int, fallocate64, (int file, int mode, off_t offset, off_t size), (file, mode, offset, size),
            fallocate, opened(file).with(mode, size).from(offset))

/// An extended attribute call in its three forms: on a path, on a link itself, and on a descriptor.
#define WEIR_CHARGE_XATTR(Returned, name, parameters, arguments, sets)                                \
  WEIR_CHARGE(Returned, name, (Path path, WEIR_UNPACK parameters), (path, WEIR_UNPACK arguments),     \
              xattr, named(path).setting(sets))                                                       \
  WEIR_CHARGE(Returned, l##name, (Path path, WEIR_UNPACK parameters), (path, WEIR_UNPACK arguments),  \
              xattr, named(path).setting(sets).itself())                                              \
  WEIR_CHARGE(Returned, f##name, (int file, WEIR_UNPACK parameters), (file, WEIR_UNPACK arguments),   \
              xattr, opened(file).setting(sets))
WEIR_CHARGE_XATTR(ssize_t, getxattr, (const char* key, void* value, size_t size), (key, value, size), false)
WEIR_CHARGE_XATTR(int, setxattr, (const char* key, const void* value, size_t size, int flags),
                  (key, value, size, flags), true)
WEIR_CHARGE_XATTR(ssize_t, listxattr, (char* keys, size_t size), (keys, size), false)
WEIR_CHARGE_XATTR(int, removexattr, (const char* key), (key), true)
// clang-format on

WEIR_ALIAS(stat, stat64);
WEIR_ALIAS(lstat, lstat64);
WEIR_ALIAS(fstat, fstat64);
WEIR_ALIAS(fstatat, fstatat64);
WEIR_ALIAS(__xstat, __xstat64);
WEIR_ALIAS(__lxstat, __lxstat64);
WEIR_ALIAS(__fxstat, __fxstat64);
WEIR_ALIAS(__fxstatat, __fxstatat64);
WEIR_ALIAS(statfs, statfs64);
WEIR_ALIAS(fstatfs, fstatfs64);
WEIR_ALIAS(statvfs, statvfs64);
WEIR_ALIAS(fstatvfs, fstatvfs64);
WEIR_ALIAS(eaccess, euidaccess);
WEIR_ALIAS(truncate, truncate64);
WEIR_ALIAS(ftruncate, ftruncate64);
WEIR_ALIAS(fallocate, fallocate64);

// It returns its error, and leaves errno alone.
WEIR_WRAP(int, posix_fallocate64, int file, off_t offset, off_t size) {
  const int saved_errno = errno;
  const long result = govern_call(Op::fallocate, opened(file).with(0, size).from(offset), [=] {
    errno = next_posix_fallocate64(file, offset, size);
    return errno == 0 ? 0L : -1L;
  });
  const int error = std::exchange(errno, saved_errno);
  return result == 0 ? 0 : error;
}
WEIR_ALIAS(posix_fallocate, posix_fallocate64);

WEIR_WRAP(int, unlinkat, int at, Path path, int flags) {
  const Op op = (flags & AT_REMOVEDIR) != 0 ? Op::rmdir : Op::unlink;
  return static_cast<int>(govern_call(op, named(at, path), [&] { return next_unlinkat(at, path, flags); }));
}
WEIR_WRAP(void, sync) {
  Path root = "/";
  charge(Op::sync, named(root));
  next_sync();
}
WEIR_WRAP(char*, mkdtemp, char* pattern) {
  Path path = pattern;
  return govern_returning_text(
      Op::mkdir, path, [&] { return with_pattern(pattern, path, next_mkdtemp) != nullptr ? pattern : nullptr; });
}
WEIR_WRAP(char*, realpath, Path path, char* text) {
  const std::optional<char*> found = path != nullptr && is_governing() && changes_paths(stacks.needs())
                                         ? redirected_realpath(path, text)
                                         : std::nullopt;
  return found ? *found : govern_returning_text(Op::readlink, path, [&] { return next_realpath(path, text); });
}
#if WEIR_HAS_EARLY_GLIBC
// It differs only in that it fails when given no buffer.
WEIR_WRAP_FIRST(char*, realpath, Path path, char* text) {
  return text != nullptr ? wrap_realpath(path, text) : first_realpath(path, text);
}
#endif
WEIR_WRAP(char*, __realpath_chk, Path path, char* text, size_t room) {
  return room >= PATH_MAX ? wrap_realpath(path, text) : next___realpath_chk(path, text, room);
}
WEIR_WRAP(char*, canonicalize_file_name, Path path) { return wrap_realpath(path, nullptr); }

}  // namespace weir::intercept
