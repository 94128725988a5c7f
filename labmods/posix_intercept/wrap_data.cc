// Reads and writes of one buffer.
#include <unistd.h>

#include "copies.hpp"
#include "governed_call.hpp"
#include "move_lock.hpp"
#include "transfer.hpp"
#include "wrap.hpp"

extern "C" [[noreturn]] void __chk_fail();

namespace weir::intercept {
namespace {

/// Whether no library after this one wraps these four calls.
WEIR_USED_AT_START constinit bool may_call_kernel = false;

/// The call that `Next` stands for, with its buffer and offset moved on by `done`.
template <class Next, bool is_positional>
ssize_t call_next(int descriptor, char* buffer, size_t size, off_t offset, size_t done) {
  if constexpr (is_positional) {
    return Next{}(descriptor, buffer + done, size, offset + static_cast<off_t>(done));
  } else {
    return Next{}(descriptor, buffer + done, size);
  }
}

/// For the rest of a read that skips its limits: it must not also evict other programs' pages from the cache. Negative
/// if it has read nothing, as before Linux 6.14.
ssize_t read_uncached(int descriptor, iovec room, off_t offset) {
  constexpr int dont_cache = 0x80;
  if (!may_call_kernel || !guest::may_call(guest::OptionalCall::preadv2)) return -1;
  return system_call(SYS_preadv2, descriptor, &room, 1, offset, 0, dont_cache);
}

template <Op op, class Next, bool is_positional>
[[gnu::noinline]] ssize_t ask_stacks(int descriptor, char* buffer, size_t size, off_t offset) {
  const iovec whole{buffer, size};
  const Transfer transfer{op, descriptor, size, offset, false, {&whole, 1}};
  return transfer_through_stacks(transfer, [&](size_t done, size_t& part) {
    if (op == Op::read && part > LeaseCache::largest_call.count && transfer.stop.is_requested() &&
        (!is_positional || offset >= 0)) {
      const off_t at = is_positional ? offset + static_cast<off_t>(done) : at_file_position;
      if (const ssize_t moved = read_uncached(descriptor, {buffer + done, part}, at); moved >= 0) return moved;
    }
    return call_next<Next, is_positional>(descriptor, buffer, part, offset, done);
  });
}

/// A system call flushes the return predictor, so each return after it is mispredicted. Making the system call here
/// leaves a governed call with one such return, as many as the C library's own function has.
template <Op op, class Next, long number, bool observed>
[[gnu::noinline]] ssize_t governed(int descriptor, char* buffer, size_t size, off_t offset, RouteKey route) {
  constexpr bool is_positional = number == SYS_pread64 || number == SYS_pwrite64;
  return by_lease_or<observed>(
      op, route, descriptor, size, offset,
      [&]() -> ssize_t {
        if (!may_call_kernel) [[unlikely]] {
          return call_next<Next, is_positional>(descriptor, buffer, size, offset, 0);
        }
        const long result = cancellably([&] { return system_call(number, descriptor, buffer, size, offset); });
        if (result >= 0) [[likely]] {
          return result;
        }
        errno = static_cast<int>(-result);
        return -1;
      },
      [&] { return ask_stacks<op, Next, is_positional>(descriptor, buffer, size, offset); });
}

/// Only jumps, so that a call which is not governed leaves no frame behind.
template <Op op, long number, class Next>
[[gnu::always_inline]] inline ssize_t dispatch(Next /*next*/, int descriptor, const void* buffer, size_t size,
                                               off_t offset) {
  char* bytes = static_cast<char*>(const_cast<void*>(buffer));
  const RouteKey route = route_of(descriptor, op);
  if (is_observed(route)) [[unlikely]] {
    return governed<op, Next, number, true>(descriptor, bytes, size, offset, route);
  }
  if (!is_free(route)) return governed<op, Next, number, false>(descriptor, bytes, size, offset, route);
  return call_next < Next, number == SYS_pread64 || number == SYS_pwrite64 > (descriptor, bytes, size, offset, 0);
}

}  // namespace

WEIR_WRAP(ssize_t, read, int descriptor, void* buffer, size_t size) {
  return dispatch<Op::read, SYS_read>(next_read, descriptor, buffer, size, at_file_position);
}
WEIR_WRAP(ssize_t, write, int descriptor, const void* buffer, size_t size) {
  return dispatch<Op::write, SYS_write>(next_write, descriptor, buffer, size, at_file_position);
}
WEIR_WRAP(ssize_t, pread64, int descriptor, void* buffer, size_t size, off_t offset) {
  return dispatch<Op::read, SYS_pread64>(next_pread64, descriptor, buffer, size, offset);
}
WEIR_WRAP(ssize_t, pwrite64, int descriptor, const void* buffer, size_t size, off_t offset) {
  return dispatch<Op::write, SYS_pwrite64>(next_pwrite64, descriptor, buffer, size, offset);
}
WEIR_ALIAS(__read, read);
WEIR_ALIAS(__write, write);
WEIR_ALIAS(pread, pread64);
WEIR_ALIAS(__pread64, pread64);
WEIR_ALIAS(pwrite, pwrite64);
WEIR_ALIAS(__pwrite64, pwrite64);

WEIR_WRAP(off_t, lseek64, int descriptor, off_t offset, int whence) {
  // A copy has no holes.
  if (whence == SEEK_DATA && copy_tag_of(descriptor) != 0) move_to_source(descriptor);
  if (whence > SEEK_CUR) move_if_stale(descriptor);
  const Pin pin{file_entry(descriptor)};
  return note_position(descriptor, next_lseek64(descriptor, offset, whence));
}
WEIR_ALIAS(lseek, lseek64);
WEIR_ALIAS(__lseek, lseek64);

WEIR_WRAP(ssize_t, __read_chk, int descriptor, void* buffer, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return wrap_read(descriptor, buffer, size);
}
WEIR_WRAP(ssize_t, __pread64_chk, int descriptor, void* buffer, size_t size, off_t offset, size_t room) {
  if (size > room) __chk_fail();
  return wrap_pread64(descriptor, buffer, size, offset);
}
WEIR_ALIAS(__pread_chk, __pread64_chk);

namespace {
[[gnu::constructor]] void look_for_other_wrappers() {
  may_call_kernel =
      next_read.is_libcs() && next_write.is_libcs() && next_pread64.is_libcs() && next_pwrite64.is_libcs();
}
}  // namespace

}  // namespace weir::intercept
