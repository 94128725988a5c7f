// Calls that close, copy or make descriptors. None is charged; they keep the table true.
#include <fcntl.h>
#include <linux/close_range.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "copies.hpp"
#include "files.hpp"
#include "guest/door/copies.hpp"
#include "metadata.hpp"
#include "move_lock.hpp"
#include "wrap.hpp"
#include "wrap_locks.hpp"

namespace weir::intercept {
namespace {

int remember_pair(int result, const int* pair) {
  if (result == 0) std::for_each(pair, pair + 2, remember_other);
  return result;
}

/// For calls inside which the C library replaces the standard streams.
int forget_standard_streams(int result) {
  forget_files(0, 2);
  return result;
}

/// `replaced` is negative if the kernel chooses the number.
template <class Call>
int duplicate(int original, int replaced, Call call) {
  // An inherited copy must be known as one before it has a duplicate.
  if (original == STDIN_FILENO) copy_tag_of(original);
  const Pin original_pin{file_entry(original)};
  const Pin placeholder_pin{store::move_lock_of_placeholder(original)};
  const Pin replaced_pin{file_entry(replaced)};
  return remember_copy(original, call());
}

}  // namespace

WEIR_WRAP(int, close, int descriptor) {
  return govern_close(descriptor, [=] { return next_close(descriptor); });
}
WEIR_ALIAS(__close, close);
WEIR_WRAP(int, close_range, unsigned first, unsigned last, int flags) {
  if ((static_cast<unsigned>(flags) & CLOSE_RANGE_CLOEXEC) == 0) forget_files(first, last);
  return next_close_range(first, last, flags);
}
WEIR_WRAP(void, closefrom, int first) {
  forget_files(static_cast<unsigned>(std::max(first, 0)), UINT_MAX);
  next_closefrom(first);
}
WEIR_WRAP(int, pclose, FILE* stream) {
  forget_file(stream->_fileno);
  return next_pclose(stream);
}

WEIR_WRAP(int, dup, int original) {
  return duplicate(original, -1, [=] { return next_dup(original); });
}
WEIR_WRAP(int, dup2, int original, int copy) {
  return duplicate(original, copy, [=] { return next_dup2(original, copy); });
}
WEIR_ALIAS(__dup2, dup2);
WEIR_WRAP(int, dup3, int original, int copy, int flags) {
  return duplicate(original, copy, [=] { return next_dup3(original, copy, flags); });
}
WEIR_WRAP(int, fcntl64, int descriptor, int command, void* argument) {
  if (const std::optional<uint32_t> flags = guest::lock_flags(command)) {
    return lock_on_source(descriptor, *flags, [=] { return next_fcntl64(descriptor, command, argument); });
  }
  if (command != F_DUPFD && command != F_DUPFD_CLOEXEC) return next_fcntl64(descriptor, command, argument);
  return duplicate(descriptor, -1, [=] { return next_fcntl64(descriptor, command, argument); });
}
WEIR_ALIAS(fcntl, fcntl64);

// The number may have belonged to a file that was closed without a wrapper seeing it.
WEIR_WRAP(int, pipe, int* pair) { return remember_pair(next_pipe(pair), pair); }
WEIR_WRAP(int, pipe2, int* pair, int flags) { return remember_pair(next_pipe2(pair, flags), pair); }
WEIR_WRAP(int, socketpair, int domain, int type, int protocol, int* pair) {
  return remember_pair(next_socketpair(domain, type, protocol, pair), pair);
}
WEIR_WRAP(int, socket, int domain, int type, int protocol) {
  return remember_other(next_socket(domain, type, protocol));
}
WEIR_WRAP(int, accept, int socket, void* address, void* size) {
  return remember_other(next_accept(socket, address, size));
}
WEIR_WRAP(int, accept4, int socket, void* address, void* size, int flags) {
  return remember_other(next_accept4(socket, address, size, flags));
}
WEIR_WRAP(int, eventfd, unsigned count, int flags) { return remember_other(next_eventfd(count, flags)); }
WEIR_WRAP(int, memfd_create, const char* name, unsigned flags) {
  return remember_other(next_memfd_create(name, flags));
}

WEIR_WRAP(int, daemon, int keeps_directory, int keeps_streams) {
  const int result = next_daemon(keeps_directory, keeps_streams);
  forget_working_directory();
  return forget_standard_streams(result);
}
WEIR_WRAP(int, login_tty, int terminal) { return forget_standard_streams(next_login_tty(forget_file(terminal))); }
WEIR_WRAP(int, forkpty, int* terminal, char* name, const void* settings, const void* size) {
  return forget_standard_streams(next_forkpty(terminal, name, settings, size));
}

}  // namespace weir::intercept
