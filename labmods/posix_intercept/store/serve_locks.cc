// File locks, fcntl, and the calls that close a descriptor and so end a process's locks.
#include <sys/file.h>
#include <unistd.h>

#include <weir/stack_environment.hpp>

#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "placeholders.hpp"
#include "sharing.hpp"
#include "store_client.hpp"

namespace weir::intercept::store {

constinit std::atomic<bool> has_locked{false};
constinit std::atomic<bool> has_locked_handles{false};

namespace {

using Family = files::Lock::Family;

/// The descriptor's file, unless the kernel is to take its locks.
Opened to_be_locked(int descriptor) {
  const Opened before = opened_as(descriptor);
  if (before.store == nullptr) return {};
  has_locked = true;
  if (before.node != 0) share_all_of(before.node);
  return shared(descriptor);
}

/// Returns 0 or a negated errno. After a signal it goes on exactly when the kernel's wait for a lock would.
int await_ticket(const Store& store, uint64_t ticket) {
  if (ticket == 0) {
    const timespec time{0, guest::FileClient::lock_retry_interval.count()};
    return static_cast<int>(system_call(SYS_nanosleep, &time, nullptr));
  }
  const guest::ScopedDescriptor file = guest::open_segment(*store.link, lock_wait_file_name, false);
  return file ? static_cast<int>(guest::await_byte(file.get(), ticket)) : -ENOLCK;
}

int take_lock(const Opened& file, const files::Lock& lock, bool waits) {
  has_locked_handles = true;
  const auto wait = [&](uint64_t ticket) { return await_ticket(*file.store, ticket); };
  return static_cast<int>(with_errno(StoreClient{*file.store, false}.set_lock(place_of(file), lock, waits, wait)));
}

int test_lock(const Opened& file, struct flock& lock, Family family) {
  FileCall file_call{Op::lock, {.option = 1, .lock = files::to_lock(lock, family)}};
  if (on_file(file, file_call) != 0) return -1;
  files::take_answer(lock, file_call.call.lock);
  return 0;
}

void tell_of_closing(const Opened& file, files::Closing how) {
  const KeptErrno kept;
  FileCall file_call{Op::close, {.option = uint32_t(how)}};
  on_file(file, file_call);
}

}  // namespace

long closing(int descriptor, FunctionRef<long()> close) {
  // A vfork child has none of its parent's locks, but would speak to the store in its parent's name.
  const bool may_hold_locks = has_locked_handles.load(std::memory_order_relaxed) && !is_in_vfork_child();
  const Opened file = may_hold_locks ? opened_as(descriptor) : Opened{};
  const bool has_handle = file && file.own == nullptr;
  if (has_handle) tell_of_closing(file, files::Closing::only_locks);
  // An own file stays until the wrapper knows that the call has closed its descriptor.
  if (file.own == nullptr && has_locked_handles.load(std::memory_order_relaxed)) forget_file(descriptor);
  const long result = close();
  // The open file's own locks end only now, and only if that was its last descriptor.
  if (has_handle) tell_of_closing({.store = file.store}, files::Closing::descriptor);
  return result;
}

WEIR_SERVE(int, close, int descriptor) {
  return static_cast<int>(closing(descriptor, [=] { return real_close(descriptor); }));
}
WEIR_SERVE(int, dup2, int original, int copy) {
  return static_cast<int>(closing(original != copy ? copy : -1, [=] { return real_dup2(original, copy); }));
}
WEIR_SERVE(int, dup3, int original, int copy, int flags) {
  return static_cast<int>(closing(original != copy ? copy : -1, [=] { return real_dup3(original, copy, flags); }));
}

WEIR_SERVE(int, fcntl64, int descriptor, int command, void* argument) {
  const auto real = [=] { return real_fcntl64(descriptor, command, argument); };
  const bool tests = command == F_GETLK || command == F_OFD_GETLK;
  const bool waits = command == F_SETLKW || command == F_OFD_SETLKW;
  // A shell takes a descriptor that it finds open for its own, and does not let a script have that number.
  if (command == F_GETFD && is_prototype(descriptor)) close_prototypes();
  if (command == F_GETFD || command == F_SETFD || command == F_DUPFD || command == F_DUPFD_CLOEXEC) return real();
  if (command == F_GETFL || command == F_SETFL) {
    const auto serve = [=](const Opened& file) {
      return command == F_GETFL ? seek(file, 0, files::Seeking::get_flags)
                                : set_flags(file, reinterpret_cast<off_t>(argument));
    };
    // An own file's placeholder cannot have an O_APPEND of its own.
    const OpenFile* own = command == F_SETFL ? opened_as(descriptor).own : nullptr;
    if (own != nullptr && ((own->flags ^ reinterpret_cast<uintptr_t>(argument)) & O_APPEND) != 0) shared(descriptor);
    return static_cast<int>(on_descriptor(descriptor, serve, real));
  }
  if (!tests && !waits && command != F_SETLK && command != F_OFD_SETLK) {
    // The placeholder would seem to take a lease, or to watch its directory.
    const bool is_refused = !move_to_kernel(descriptor) && (command == F_SETLEASE || command == F_NOTIFY);
    return is_refused ? static_cast<int>(fail_with(EINVAL)) : real();
  }
  const Opened file = to_be_locked(descriptor);
  auto* lock = static_cast<struct flock*>(argument);
  const Family family = command >= F_OFD_GETLK ? Family::open_file : Family::process;
  if (!file) return real();
  if (!is_accessible(lock, sizeof *lock, tests ? Access::write : Access::read))
    return static_cast<int>(fail_with(EFAULT));
  return tests ? test_lock(file, *lock, family) : take_lock(file, files::to_lock(*lock, family), waits);
}

WEIR_SERVE(int, flock, int descriptor, int how) {
  const Opened file = to_be_locked(descriptor);
  const int kind = how & ~LOCK_NB;
  if (!file || (kind != LOCK_SH && kind != LOCK_EX && kind != LOCK_UN)) return real_flock(descriptor, how);
  const uint8_t type = kind == LOCK_UN ? F_UNLCK : (kind == LOCK_EX ? F_WRLCK : F_RDLCK);
  return take_lock(file, {0, 0, 0, 0, type, SEEK_SET, Family::flock}, (how & LOCK_NB) == 0);
}

WEIR_SERVE(int, lockf64, int descriptor, int command, off_t size) {
  const Opened file = to_be_locked(descriptor);
  if (!file || command < F_ULOCK || command > F_TEST) return real_lockf64(descriptor, command, size);
  struct flock lock {
    static_cast<short>(command == F_ULOCK ? F_UNLCK : F_WRLCK), SEEK_CUR, 0, size, 0
  };
  if (command != F_TEST) return take_lock(file, files::to_lock(lock, Family::process), command == F_LOCK);
  if (test_lock(file, lock, Family::process) != 0) return -1;
  return lock.l_type == F_UNLCK ? 0 : static_cast<int>(fail_with(EACCES));
}

}  // namespace weir::intercept::store
