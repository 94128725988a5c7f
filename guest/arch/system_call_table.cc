#include "guest/arch/system_call_table.hpp"

#include <algorithm>

namespace weir {
namespace {

using Family = CallShape::Family;
constexpr int8_t none = CallShape::none;

// Calls that are newer than the headers that Weir is built with: the first is from Linux 6.6, and the rest from 6.13.
enum newer_call : int16_t { fchmodat2 = 452, setxattrat = 463, getxattrat, listxattrat, removexattrat };

constexpr CallShape on_file(int16_t number, Op op) { return {number, Family::named, op, 0}; }
constexpr CallShape on_path(int16_t number, Op op, int8_t path = 0) { return {number, Family::named, op, none, path}; }
constexpr CallShape on_path_at(int16_t number, Op op) { return {number, Family::named, op, 0, 1}; }

// clang-format off
constexpr auto shapes = std::to_array<CallShape>({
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
    on_path(SYS_open, Op::open), on_path(SYS_creat, Op::open), on_path_at(SYS_openat, Op::open),
    on_path_at(SYS_openat2, Op::open),
    on_path(SYS_stat, Op::stat), on_path(SYS_lstat, Op::stat), on_file(SYS_fstat, Op::stat),
    on_path_at(SYS_newfstatat, Op::stat), on_path_at(SYS_statx, Op::stat),
    on_path(SYS_statfs, Op::statfs), on_file(SYS_fstatfs, Op::statfs),
    on_path(SYS_access, Op::access), on_path_at(SYS_faccessat, Op::access), on_path_at(SYS_faccessat2, Op::access),
    on_file(SYS_getdents, Op::readdir), on_file(SYS_getdents64, Op::readdir),
    on_path(SYS_readlink, Op::readlink), on_path_at(SYS_readlinkat, Op::readlink),
    on_path(SYS_unlink, Op::unlink), on_path_at(SYS_unlinkat, Op::unlink), on_path(SYS_rmdir, Op::rmdir),
    on_path(SYS_mkdir, Op::mkdir), on_path_at(SYS_mkdirat, Op::mkdir),
    on_path(SYS_mknod, Op::mknod), on_path_at(SYS_mknodat, Op::mknod),
    {SYS_rename, Family::named, Op::rename, none, 0, none, none, 1},
    {SYS_renameat, Family::named, Op::rename, 0, 1, none, 2, 3},
    {SYS_renameat2, Family::named, Op::rename, 0, 1, none, 2, 3},
    {SYS_link, Family::named, Op::link, none, 1, none, none, 0},
    {SYS_linkat, Family::named, Op::link, 2, 3, none, 0, 1},
    on_path(SYS_symlink, Op::symlink, 1), {SYS_symlinkat, Family::named, Op::symlink, 1, 2},
    on_path(SYS_chmod, Op::chmod), on_file(SYS_fchmod, Op::chmod), on_path_at(SYS_fchmodat, Op::chmod),
    on_path(SYS_chown, Op::chown), on_path(SYS_lchown, Op::chown), on_file(SYS_fchown, Op::chown),
    on_path_at(SYS_fchownat, Op::chown),
    on_path(SYS_utime, Op::utime), on_path(SYS_utimes, Op::utime), on_path_at(SYS_futimesat, Op::utime),
    on_path_at(SYS_utimensat, Op::utime),
    on_path(SYS_truncate, Op::truncate), on_file(SYS_ftruncate, Op::truncate), on_file(SYS_fallocate, Op::fallocate),
    on_path(SYS_getxattr, Op::xattr), on_path(SYS_lgetxattr, Op::xattr), on_file(SYS_fgetxattr, Op::xattr),
    on_path(SYS_setxattr, Op::xattr), on_path(SYS_lsetxattr, Op::xattr), on_file(SYS_fsetxattr, Op::xattr),
    on_path(SYS_listxattr, Op::xattr), on_path(SYS_llistxattr, Op::xattr), on_file(SYS_flistxattr, Op::xattr),
    on_path(SYS_removexattr, Op::xattr), on_path(SYS_lremovexattr, Op::xattr), on_file(SYS_fremovexattr, Op::xattr),
    on_path_at(newer_call::fchmodat2, Op::chmod),
    on_path_at(newer_call::getxattrat, Op::xattr), on_path_at(newer_call::setxattrat, Op::xattr),
    on_path_at(newer_call::listxattrat, Op::xattr), on_path_at(newer_call::removexattrat, Op::xattr),

    {SYS_io_submit, Family::aio},
    {SYS_io_uring_setup, Family::ring}, {SYS_io_uring_enter, Family::ring}, {SYS_io_uring_register, Family::ring},
    {SYS_execve, Family::exec, Op::open, none, 0}, {SYS_execveat, Family::exec, Op::open, 0, 1},
    {SYS_rt_sigaction, Family::sigaction},
});
// clang-format on

}  // namespace

std::span<const CallShape> governed_calls() { return shapes; }

const CallShape* shape_of(long number) {
  const auto* found = std::ranges::find(shapes, number, &CallShape::number);
  return found != shapes.end() ? found : nullptr;
}

}  // namespace weir
