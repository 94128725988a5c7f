#include "guest/arch/system_call_table.hpp"

#include <sys/stat.h>
#include <sys/statfs.h>
#include <utime.h>

#include <algorithm>

namespace weir {
namespace {

using Family = CallShape::Family;
constexpr int8_t none = CallShape::none;

// Calls that are newer than the headers that Weir is built with: from Linux 6.6, 6.13 and 6.17.
enum newer_call : int16_t {
  fchmodat2 = 452,
  setxattrat = 463,
  getxattrat,
  listxattrat,
  removexattrat,
  file_setattr = 469
};

constexpr CallShape on_file(int16_t number, Op op) { return {number, Family::named, op, 0}; }
constexpr CallShape on_path(int16_t number, Op op, int8_t path = 0) { return {number, Family::named, op, none, path}; }
constexpr CallShape on_path_at(int16_t number, Op op) { return {number, Family::named, op, 0, 1}; }

constexpr uint32_t no_follow = AT_SYMLINK_NOFOLLOW;

/// Adds the indexes of a call's flags and argument, and its own flags.
constexpr CallShape with(CallShape shape, int8_t flags, int8_t argument = none, uint32_t own_flags = 0) {
  shape.flags = flags;
  shape.argument = argument;
  shape.own_flags = own_flags;
  return shape;
}
constexpr CallShape always(CallShape shape, uint32_t own_flags) { return with(shape, none, none, own_flags); }
constexpr CallShape with_offset(CallShape shape, int8_t offset) {
  shape.offset = offset;
  return shape;
}
constexpr CallShape with_text(CallShape shape) {
  shape.text = 0;
  return shape;
}

// clang-format off
constexpr auto all_shapes = std::to_array<CallShape>({
    {SYS_read, Family::buffer, Op::read, 0},             {SYS_write, Family::buffer, Op::write, 0},
    {SYS_pread64, Family::buffer, Op::read, 0, none, 3}, {SYS_pwrite64, Family::buffer, Op::write, 0, none, 3},
    {SYS_readv, Family::vector, Op::read, 0},            {SYS_writev, Family::vector, Op::write, 0},
    {SYS_preadv, Family::vector, Op::read, 0, none, 3},  {SYS_pwritev, Family::vector, Op::write, 0, none, 3},
    {SYS_preadv2, Family::vector, Op::read, 0, none, 3}, {SYS_pwritev2, Family::vector, Op::write, 0, none, 3},
    {SYS_sendfile, Family::copy, Op::read, 1, none, 2, 0},
    {SYS_copy_file_range, Family::copy, Op::read, 0, none, 1, 2},
    {SYS_splice, Family::copy, Op::read, 0, none, 1, 2},

    on_file(SYS_fsync, Op::sync), on_file(SYS_fdatasync, Op::sync), on_file(SYS_syncfs, Op::sync),
    on_file(SYS_sync_file_range, Op::sync),
    with(on_path(legacy_call::open, Op::open), 1, 2), with(on_path_at(SYS_openat, Op::open), 2, 3),
    with(on_path(legacy_call::creat, Op::open), none, 1, O_CREAT | O_WRONLY | O_TRUNC), on_path_at(SYS_openat2, Op::open),
    on_path(legacy_call::stat, Op::stat), always(on_path(legacy_call::lstat, Op::stat), no_follow), on_file(SYS_fstat, Op::stat),
    with(on_path_at(SYS_newfstatat, Op::stat), 3), with(on_path_at(SYS_statx, Op::stat), 2),
    on_path(SYS_statfs, Op::statfs), on_file(SYS_fstatfs, Op::statfs),
    with(on_path(legacy_call::access, Op::access), none, 1), with(on_path_at(SYS_faccessat, Op::access), none, 2),
    with(on_path_at(SYS_faccessat2, Op::access), 3, 2),
    on_file(legacy_call::getdents, Op::readdir), on_file(SYS_getdents64, Op::readdir),
    on_path(legacy_call::readlink, Op::readlink), on_path_at(SYS_readlinkat, Op::readlink),
    on_path(legacy_call::unlink, Op::unlink), on_path_at(SYS_unlinkat, Op::unlink), on_path(legacy_call::rmdir, Op::rmdir),
    with(on_path(legacy_call::mkdir, Op::mkdir), none, 1), with(on_path_at(SYS_mkdirat, Op::mkdir), none, 2),
    with(on_path(legacy_call::mknod, Op::mknod), none, 1), with(on_path_at(SYS_mknodat, Op::mknod), none, 2),
    {legacy_call::rename, Family::named, Op::rename, none, 0, none, none, 1},
    {SYS_renameat, Family::named, Op::rename, 0, 1, none, 2, 3},
    {SYS_renameat2, Family::named, Op::rename, 0, 1, none, 2, 3, 4},
    {legacy_call::link, Family::named, Op::link, none, 1, none, none, 0},
    {SYS_linkat, Family::named, Op::link, 2, 3, none, 0, 1, 4},
    with_text(on_path(legacy_call::symlink, Op::symlink, 1)), with_text({SYS_symlinkat, Family::named, Op::symlink, 1, 2}),
    with(on_path(legacy_call::chmod, Op::chmod), none, 1), with(on_file(SYS_fchmod, Op::chmod), none, 1),
    with(on_path_at(SYS_fchmodat, Op::chmod), none, 2), with(on_path_at(newer_call::fchmodat2, Op::chmod), 3, 2),
    on_path(legacy_call::chown, Op::chown), always(on_path(legacy_call::lchown, Op::chown), no_follow), on_file(SYS_fchown, Op::chown),
    with(on_path_at(SYS_fchownat, Op::chown), 4),
    on_path(legacy_call::utime, Op::utime), on_path(legacy_call::utimes, Op::utime), on_path_at(legacy_call::futimesat, Op::utime),
    with(on_path_at(SYS_utimensat, Op::utime), 3),
    with_offset(on_path(SYS_truncate, Op::truncate), 1), with_offset(on_file(SYS_ftruncate, Op::truncate), 1),
    with_offset(with(on_file(SYS_fallocate, Op::fallocate), 1, 3), 2),
    on_path(SYS_getxattr, Op::xattr), always(on_path(SYS_lgetxattr, Op::xattr), no_follow),
    on_path(SYS_listxattr, Op::xattr), always(on_path(SYS_llistxattr, Op::xattr), no_follow),
    on_file(SYS_fgetxattr, Op::xattr), on_file(SYS_flistxattr, Op::xattr),
    always(on_path(SYS_setxattr, Op::xattr), call_flag::sets), always(on_path(SYS_removexattr, Op::xattr), call_flag::sets),
    always(on_path(SYS_lsetxattr, Op::xattr), call_flag::sets | no_follow),
    always(on_path(SYS_lremovexattr, Op::xattr), call_flag::sets | no_follow),
    always(on_file(SYS_fsetxattr, Op::xattr), call_flag::sets), always(on_file(SYS_fremovexattr, Op::xattr), call_flag::sets),
    with(on_path_at(newer_call::getxattrat, Op::xattr), 2), with(on_path_at(newer_call::listxattrat, Op::xattr), 2),
    with(on_path_at(newer_call::setxattrat, Op::xattr), 2, none, call_flag::sets),
    with(on_path_at(newer_call::removexattrat, Op::xattr), 2, none, call_flag::sets),

    {SYS_io_submit, Family::aio},
    {SYS_io_uring_setup, Family::ring}, {SYS_io_uring_enter, Family::ring}, {SYS_io_uring_register, Family::ring},
    {SYS_execve, Family::exec, Op::open, none, 0}, {SYS_execveat, Family::exec, Op::open, 0, 1},
    {SYS_rt_sigaction, Family::sigaction},

    {SYS_chdir, Family::implied, Op::access, none, 0},  {SYS_inotify_add_watch, Family::implied, Op::stat, none, 1},
    {SYS_bind, Family::implied, Op::mknod},             {SYS_connect, Family::implied, Op::open},
    always({SYS_mmap, Family::implied, Op::open, 4}, O_RDWR), {SYS_ioctl, Family::implied, Op::chmod, 0},
    with({newer_call::file_setattr, Family::implied, Op::chmod, 0, 1}, 4),
    {SYS_flock, Family::implied, Op::lock, 0}, {SYS_fcntl, Family::implied, Op::lock, 0},
    {SYS_lseek, Family::implied, Op::stat, 0},
    {SYS_dup, Family::dup, Op::stat, 0},
    {legacy_call::dup2, Family::dup, Op::stat, 0},
    {SYS_dup3, Family::dup, Op::stat, 0},
    {SYS_sendmsg, Family::send, Op::write, 0}, {SYS_sendmmsg, Family::send, Op::write, 0},
    {SYS_getcwd, Family::getcwd}, {SYS_landlock_restrict_self, Family::landlock},
    {legacy_call::fork, Family::fork}, {legacy_call::vfork, Family::fork}, {SYS_clone, Family::fork}, {SYS_clone3, Family::fork},
});
// clang-format on

constexpr auto shapes = [] {
  constexpr auto exists = [](const CallShape& shape) { return shape.number >= 0; };
  std::array<CallShape, std::ranges::count_if(all_shapes, exists)> kept{};
  std::ranges::copy_if(all_shapes, kept.begin(), exists);
  return kept;
}();

}  // namespace

std::array<CallBuffer, 2> buffers_of(long number) {
  using enum CallBuffer::Kind;
  constexpr int8_t fixed = CallShape::none;
  switch (number) {
    case legacy_call::stat:
    case legacy_call::lstat:
    case SYS_fstat: return {{{output, 1, fixed, sizeof(struct stat)}}};
    case SYS_newfstatat: return {{{output, 2, fixed, sizeof(struct stat)}}};
    case SYS_statx: return {{{output, 4, fixed, sizeof(struct statx)}}};
    case SYS_statfs:
    case SYS_fstatfs: return {{{output, 1, fixed, sizeof(struct statfs)}}};
    case legacy_call::getdents:
    case SYS_getdents64:
    case legacy_call::readlink:
    case SYS_listxattr:
    case SYS_llistxattr:
    case SYS_flistxattr: return {{{output, 1, 2}}};
    case SYS_readlinkat: return {{{output, 2, 3}}};
    case newer_call::listxattrat: return {{{output, 3, 4}}};
    case legacy_call::symlink:
    case SYS_symlinkat: return {{{text, 0}}};
    case legacy_call::utime: return {{{input, 1, fixed, sizeof(utimbuf)}}};
    case legacy_call::utimes: return {{{input, 1, fixed, 2 * sizeof(timeval)}}};
    case legacy_call::futimesat: return {{{input, 2, fixed, 2 * sizeof(timeval)}}};
    case SYS_utimensat: return {{{input, 2, fixed, 2 * sizeof(timespec)}}};
    case SYS_getxattr:
    case SYS_lgetxattr:
    case SYS_fgetxattr: return {{{output, 2, 3}, {text, 1}}};
    case SYS_setxattr:
    case SYS_lsetxattr:
    case SYS_fsetxattr: return {{{input, 2, 3}, {text, 1}}};
    case SYS_removexattr:
    case SYS_lremovexattr:
    case SYS_fremovexattr: return {{{text, 1}}};
    case newer_call::removexattrat: return {{{text, 3}}};
    case newer_call::getxattrat:
    case newer_call::setxattrat: return {{{nested, 4, 5}, {text, 3}}};
    default: return {};
  }
}

std::span<const CallShape> governed_calls() { return shapes; }

const CallShape* shape_of(long number) {
  const auto* found = std::ranges::find(shapes, number, &CallShape::number);
  return found != shapes.end() ? found : nullptr;
}

}  // namespace weir
