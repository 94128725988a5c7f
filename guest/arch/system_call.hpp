// A bare system call: it passes no wrapper, Weir's or another's, and leaves errno alone. Freestanding.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cstddef>

#ifndef __x86_64__
#error "Weir supports x86-64 only"
#endif

namespace weir {

/// Returns a negated errno on failure.
template <class... Arguments>
[[gnu::always_inline]] inline long system_call(long number, Arguments... arguments) {
  // NOLINTNEXTLINE(google-readability-casting): pointers and integers alike become registers.
  const std::array<long, 6> values{(long)arguments...};
  // All are read first. Without optimization a subscript is a call, which may overwrite the registers below.
  const long first = values[0], second = values[1], third = values[2];
  const long fourth = values[3], fifth = values[4], sixth = values[5];
  register long r10 asm("r10") = fourth;
  register long r8 asm("r8") = fifth;
  register long r9 asm("r9") = sixth;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

/// Only older processors have these calls. The `*at` calls and others have taken their place on newer ones.
namespace legacy_call {
enum : long {
  access = SYS_access,
  dup2 = SYS_dup2,
  epoll_wait = SYS_epoll_wait,
  fork = SYS_fork,
  getdents = SYS_getdents,
  lstat = SYS_lstat,
  mknod = SYS_mknod,
  poll = SYS_poll,
  readlink = SYS_readlink,
  stat = SYS_stat
};
}

// These make the calls that glibc makes on this processor, which a program's seccomp filter is likeliest to allow.
inline long bare_access(const char* path, int mode) { return system_call(legacy_call::access, path, mode); }
inline long bare_readlink(const char* path, char* text, size_t size) {
  return system_call(legacy_call::readlink, path, text, size);
}

}  // namespace weir
