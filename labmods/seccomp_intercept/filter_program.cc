#include "filter_program.hpp"

#include <seccomp.h>
#include <unistd.h>

#include "guest/arch/system_call_table.hpp"
#include "guest/attach/filter.hpp"

namespace weir::supervisor {
namespace {

namespace newer_call = guest::newer_call;
using Family = CallShape::Family;
constexpr int8_t none = CallShape::none;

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

bool add_rules(scmp_filter_ctx filter) {
  const scmp_arg_cmp is_probe{0, SCMP_CMP_MASKED_EQ, UINT32_MAX, static_cast<uint32_t>(guest::probe_descriptor)};
  const scmp_arg_cmp has_second_argument{1, SCMP_CMP_NE, 0, 0};
  const uint32_t probe_answer = SCMP_ACT_ERRNO(guest::probe_errno(guest::Filter::whole));
  // A 32-bit program has other numbers. It runs as it is, and is named when it starts.
  return seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) == 0 &&
         seccomp_rule_add_array(filter, probe_answer, SYS_lseek, 1, &is_probe) == 0 &&
         std::ranges::all_of(shapes, [&](const CallShape& shape) {
           // Neither matters when it only asks, or only waits.
           const bool is_conditional = shape.number == SYS_rt_sigaction || shape.number == SYS_io_uring_enter;
           return seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, shape.number, is_conditional ? 1 : 0,
                                         &has_second_argument) == 0;
         });
}

}  // namespace

const CallShape* shape_of(long number) {
  const auto* found = std::ranges::find(shapes, number, &CallShape::number);
  return found != shapes.end() ? found : nullptr;
}

/// libseccomp 2.5 cannot load a filter with the flags that Weir needs, so it only compiles it.
std::vector<sock_filter> whole_filter() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};
  const guest::ScopedDescriptor reading{ends[0]};
  const guest::ScopedDescriptor writing{ends[1]};
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const bool is_made = filter != nullptr && add_rules(filter) && seccomp_export_bpf(filter, writing.get()) == 0;
  seccomp_release(filter);
  std::vector<sock_filter> program(BPF_MAXINSNS);
  const ssize_t size = is_made ? ::read(reading.get(), program.data(), program.size() * sizeof(sock_filter)) : 0;
  program.resize(static_cast<size_t>(std::max<ssize_t>(size, 0)) / sizeof(sock_filter));
  return program;
}

}  // namespace weir::supervisor
