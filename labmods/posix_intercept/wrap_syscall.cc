// syscall(), by which programs reach the calls that their C library was too old to have.
#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "asynchronous.hpp"
#include "copies.hpp"
#include "files.hpp"
#include "guest/arch/system_call_table.hpp"
#include "guest/door/copies.hpp"
#include "metadata.hpp"
#include "page_cache.hpp"
#include "process.hpp"
#include "wrap.hpp"
#include "wrap_locks.hpp"
#include "wrap_mappings.hpp"

namespace weir::intercept {

// The C library declares these only from 2.34 on.
WEIR_EXPORT(int, execveat, int directory, const char* path, char* const* arguments, char* const* environment,
            int flags);
WEIR_EXPORT(int, close_range, unsigned first, unsigned last, int flags);

namespace {

using Arguments = std::array<long, 6>;

/// Hands the registers to the wrapper of the function that takes the same arguments as the system call.
template <class Returned, class... Parameters>
long as_function(Returned (*function)(Parameters...), const Arguments& arguments) {
  return [&]<size_t... index>(std::index_sequence<index...>) {
    return function((Parameters)arguments[index]...);  // NOLINT(google-readability-casting): to pointers and integers
  }
  (std::index_sequence_for<Parameters...>{});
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
    case SYS_execveat: return as_function(wrap_execveat, arguments);
    case SYS_chdir: return as_function(chdir, arguments);
    case SYS_fchdir: return as_function(fchdir, arguments);
    case legacy_call::dup2: return as_function(dup2, arguments);
    case SYS_dup3: return as_function(dup3, arguments);
    case SYS_close_range: return as_function(wrap_close_range, arguments);
    case SYS_mmap:
      return reinterpret_cast<long>(govern_mmap(reinterpret_cast<void*>(first), static_cast<size_t>(second),
                                                static_cast<int>(third), static_cast<int>(fourth),
                                                static_cast<int>(fifth), sixth));
    case SYS_bind: return as_function(bind, arguments);
    case SYS_connect: return as_function(connect, arguments);
    case SYS_sendmsg: return as_function(sendmsg, arguments);
    case SYS_sendmmsg: return as_function(sendmmsg, arguments);
    case SYS_ioctl: return ioctl(static_cast<int>(first), static_cast<unsigned long>(second), third);
    case SYS_flock: return flock(static_cast<int>(first), static_cast<int>(second));
    case SYS_munmap: return as_function(govern_munmap, arguments);
    case SYS_mprotect: return as_function(mprotect, arguments);
    case SYS_shmdt: return as_function(govern_shmdt, arguments);
    case SYS_prctl: return prctl(static_cast<int>(first), second, third, fourth, fifth);
    default: return std::nullopt;
  }
}

/// Another library may wrap the same function, and make its call by `syscall`. That must not lead back to the wrapper.
std::optional<long> through_wrapper_once(long number, const Arguments& arguments) {
  struct Entry {
    std::array<long, 3> call;
    uintptr_t frame;
  };
  static constinit __thread Entry current{};
  const Entry entry{{number, arguments[0], arguments[1]}, reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
  // The frame tells a nested call from one that follows a jump out of a signal handler.
  if (entry.call == current.call && entry.frame < current.frame) return std::nullopt;
  const Entry outer = std::exchange(current, entry);
  const std::optional<long> result = through_wrapper(number, arguments);
  current = outer;
  return result;
}

/// Where the answer of a call that only reads metadata goes.
void add_answer(Target& target, const CallShape& shape, const Arguments& arguments) {
  const size_t next = static_cast<size_t>(std::max(shape.descriptor, shape.path)) + 1;
  const auto pointer = [&](size_t index) { return reinterpret_cast<void*>(arguments[index]); };
  if (shape.number == SYS_statx) {
    target.into(AnswerForm::statx, pointer(4), sizeof(struct statx));
  } else if (shape.op == Op::stat) {
    target.into_stat(pointer(next));
  } else if (shape.op == Op::access) {
    target.into(AnswerForm::nothing);
  } else if (shape.op == Op::readlink || shape.number == SYS_getdents64) {
    target.into(shape.op == Op::readlink ? AnswerForm::text : AnswerForm::entries, pointer(next),
                static_cast<uint32_t>(arguments[next + 1]));
  }
}

long govern_named(const CallShape& shape, const Arguments& given, FunctionRef<long(const Arguments&)> make) {
  const auto argument = [&](int8_t index) { return index != CallShape::none ? given[index] : 0; };
  const auto text = [&](int8_t index) { return reinterpret_cast<const char*>(argument(index)); };
  const auto directory = [&](int8_t index) {
    return index != CallShape::none ? static_cast<int>(given[index]) : AT_FDCWD;
  };
  const char* path = text(shape.path);
  const char* other_path = text(shape.other_path);
  const auto call = [&] {
    Arguments arguments = given;
    if (shape.path != CallShape::none) arguments[shape.path] = reinterpret_cast<long>(path);
    if (shape.other_path != CallShape::none) arguments[shape.other_path] = reinterpret_cast<long>(other_path);
    return make(arguments);
  };
  Target first =
      named(directory(shape.descriptor), path).with(0, argument(shape.argument)).leading_to(text(shape.text));
  first.flags = shape.flags_in(given);
  if (shape.offset != CallShape::none) first.from(given[shape.offset]);
  add_answer(first, shape, given);
  const auto open = [&] { return static_cast<int>(call()); };
  if (shape.number == SYS_openat2) {
    return govern_openat2(first, reinterpret_cast<open_how*>(given[2]), static_cast<size_t>(given[3]), open);
  }
  if (shape.op == Op::open) return govern_open(first, open);
  if (shape.other_path == CallShape::none) return govern_call(shape.op_given(given[2]), first, call);
  return govern_call(shape.op, first, named(directory(shape.other_descriptor), other_path), call);
}

[[gnu::noinline]] long governed(long number, const Arguments& arguments, FunctionRef<long(const Arguments&)> make) {
  const auto call = [&] { return make(arguments); };
  if (const std::optional<long> result = through_wrapper_once(number, arguments)) return *result;
  if (const CallShape* shape = shape_of(number); shape != nullptr && shape->family == CallShape::Family::named) {
    return govern_named(*shape, arguments, make);
  }
  if (const auto flags = number == SYS_fcntl ? guest::lock_flags(static_cast<int>(arguments[1])) : std::nullopt)
    return lock_on_source(static_cast<int>(arguments[0]), *flags, [&] { return static_cast<int>(call()); });
  if (number == SYS_io_uring_setup) return set_up_bare_ring(reinterpret_cast<io_uring_params*>(arguments[1]), call);
  if (number == SYS_close) forget_file(manage_cache_before_close(static_cast<int>(arguments[0])));
  if (number == SYS_seccomp && would_confine(arguments)) prepare_for_confinement();
  const bool is_fork = number == legacy_call::fork || (number == SYS_clone && (arguments[0] & CLONE_VM) == 0);
  if (is_fork || number == SYS_clone3) before_fork();
  const long result = call();
  if (result == 0 && is_fork) after_fork_in_child();
  return result;
}

}  // namespace

WEIR_WRAP(long, syscall, long number, long first, long second, long third, long fourth, long fifth, long sixth) {
  // Locks are built on futex, so it is spared the search.
  if (number == SYS_futex || !is_governing()) return next_syscall(number, first, second, third, fourth, fifth, sixth);
  return governed(number, {first, second, third, fourth, fifth, sixth}, [=](const Arguments& all) {
    return next_syscall(number, all[0], all[1], all[2], all[3], all[4], all[5]);
  });
}

}  // namespace weir::intercept
