// syscall(), by which programs reach the calls that their C library was too old to have.
#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "asynchronous.hpp"
#include "files.hpp"
#include "guest/arch/system_call_table.hpp"
#include "metadata.hpp"
#include "page_cache.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

namespace newer_call = guest::newer_call;
using Arguments = std::array<long, 6>;

/// A call that is charged as `op`, and which of its arguments say on what; `none` if it has no such argument.
struct ChargedCall {
  static constexpr int8_t none = -1;

  int16_t number;
  Op op;
  int8_t descriptor;
  int8_t path;
};

constexpr int8_t none = ChargedCall::none;
// clang-format off
constexpr auto charged_calls = std::to_array<ChargedCall>({
    {SYS_statx, Op::stat, 0, 1},          {SYS_newfstatat, Op::stat, 0, 1},       {SYS_fstat, Op::stat, 0, none},
    {SYS_stat, Op::stat, none, 0},        {SYS_lstat, Op::stat, none, 0},         {SYS_access, Op::access, none, 0},
    {SYS_faccessat, Op::access, 0, 1},    {SYS_faccessat2, Op::access, 0, 1},     {SYS_getdents, Op::readdir, 0, none},
    {SYS_getdents64, Op::readdir, 0, none}, {SYS_readlink, Op::readlink, none, 0}, {SYS_readlinkat, Op::readlink, 0, 1},
    {SYS_unlink, Op::unlink, none, 0},    {SYS_unlinkat, Op::unlink, 0, 1},       {SYS_rmdir, Op::rmdir, none, 0},
    {SYS_rename, Op::rename, none, 0},    {SYS_renameat, Op::rename, 0, 1},       {SYS_renameat2, Op::rename, 0, 1},
    {SYS_mkdir, Op::mkdir, none, 0},      {SYS_mkdirat, Op::mkdir, 0, 1},         {SYS_linkat, Op::link, 2, 3},
    {SYS_symlinkat, Op::symlink, 1, 2},   {SYS_utimensat, Op::utime, 0, 1},       {SYS_ftruncate, Op::truncate, 0, none},
    {SYS_fallocate, Op::fallocate, 0, none}, {SYS_fsync, Op::sync, 0, none},      {SYS_fdatasync, Op::sync, 0, none},
    {SYS_syncfs, Op::sync, 0, none},      {SYS_sync_file_range, Op::sync, 0, none},
    {newer_call::fchmodat2, Op::chmod, 0, 1},
    {newer_call::getxattrat, Op::xattr, 0, 1},  {newer_call::setxattrat, Op::xattr, 0, 1},
    {newer_call::listxattrat, Op::xattr, 0, 1}, {newer_call::removexattrat, Op::xattr, 0, 1},
});
// clang-format on

/// Hands the registers to the wrapper of the function that takes the same arguments as the system call.
template <class Returned, class... Parameters>
long as_function(Returned (*function)(Parameters...), const Arguments& arguments) {
  return [&]<size_t... index>(std::index_sequence<index...>) {
    return function((Parameters)arguments[index]...);  // NOLINT(google-readability-casting): to pointers and integers
  }
  (std::index_sequence_for<Parameters...>{});
}

long with_errno(long result) {
  if (result < 0) errno = static_cast<int>(-result);
  return std::max(result, -1L);
}

/// Programs learn what the kernel has from calls of seccomp that must fail: with no filter, or strict with a flag.
bool would_confine(const Arguments& arguments) {
  const auto operation = static_cast<unsigned>(arguments[0]);
  if (operation == SECCOMP_SET_MODE_STRICT) return static_cast<unsigned>(arguments[1]) == 0;
  return operation == SECCOMP_SET_MODE_FILTER && arguments[2] != 0;
}

/// This library is linked so that these names mean its own wrappers.
std::optional<long> through_wrapper(long number, const Arguments& arguments) {
  const auto& [first, second, third, fourth, fifth, sixth] = arguments;
  switch (number) {
    case SYS_read: return as_function(read, arguments);
    case SYS_write: return as_function(write, arguments);
    case SYS_pread64: return as_function(pread64, arguments);
    case SYS_pwrite64: return as_function(pwrite64, arguments);
    case SYS_readv: return as_function(readv, arguments);
    case SYS_writev: return as_function(writev, arguments);
    case SYS_preadv: return as_function(preadv64, arguments);
    case SYS_pwritev: return as_function(pwritev64, arguments);
    case SYS_preadv2: return as_function(preadv64v2, {first, second, third, fourth, sixth});
    case SYS_pwritev2: return as_function(pwritev64v2, {first, second, third, fourth, sixth});
    case SYS_copy_file_range: return as_function(copy_file_range, arguments);
    case SYS_sendfile: return as_function(sendfile64, arguments);
    case SYS_splice: return as_function(splice, arguments);
    case SYS_io_submit: return with_errno(as_function(submit_to_kernel, arguments));
    case SYS_execve: return as_function(execve, arguments);
    case SYS_execveat: return as_function(execveat, arguments);
    case SYS_chdir: return as_function(chdir, arguments);
    case SYS_fchdir: return as_function(fchdir, arguments);
    case SYS_dup2: return as_function(dup2, arguments);
    case SYS_dup3: return as_function(dup3, arguments);
    case SYS_close_range: return as_function(close_range, arguments);
    case SYS_munmap: return as_function(munmap, arguments);
    case SYS_mprotect: return as_function(mprotect, arguments);
    case SYS_shmdt: return as_function(shmdt, arguments);
    case SYS_prctl: return prctl(static_cast<int>(first), second, third, fourth, fifth);
    default: return std::nullopt;
  }
}

[[gnu::noinline]] long governed(long number, const Arguments& arguments, FunctionRef<long()> call) {
  if (const std::optional<long> result = through_wrapper(number, arguments)) return *result;
  const auto target = [&](int8_t descriptor, int8_t path) {
    return Target{descriptor == none ? AT_FDCWD : static_cast<int>(arguments[descriptor]),
                  path == none ? nullptr : reinterpret_cast<const char*>(arguments[path])};
  };
  for (const ChargedCall& charged : charged_calls) {
    if (charged.number == number) return govern_call(charged.op, target(charged.descriptor, charged.path), call);
  }
  const auto open = [&] { return static_cast<int>(call()); };
  if (number == SYS_open || number == SYS_openat) {
    return govern_open(number == SYS_open ? target(none, 0) : target(0, 1), open);
  }
  if (number == SYS_openat2) {
    return govern_openat2(target(0, 1), reinterpret_cast<open_how*>(arguments[2]), static_cast<size_t>(arguments[3]),
                          open);
  }
  if (number == SYS_io_uring_setup) return set_up_bare_ring(reinterpret_cast<io_uring_params*>(arguments[1]), call);
  if (number == SYS_close) forget_file(manage_cache_before_close(static_cast<int>(arguments[0])));
  if (number == SYS_seccomp && would_confine(arguments)) prepare_for_confinement();
  const long result = call();
  if (result == 0 && (number == SYS_fork || (number == SYS_clone && (arguments[0] & CLONE_VM) == 0)))
    after_fork_in_child();
  return result;
}

}  // namespace

WEIR_WRAP(long, syscall, long number, long first, long second, long third, long fourth, long fifth, long sixth) {
  // Locks are built on futex, so it is spared the search.
  if (number == SYS_futex || !is_governing()) return next_syscall(number, first, second, third, fourth, fifth, sixth);
  return governed(number, {first, second, third, fourth, fifth, sixth},
                  [=] { return next_syscall(number, first, second, third, fourth, fifth, sixth); });
}

}  // namespace weir::intercept
