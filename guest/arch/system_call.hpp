// A bare system call: it passes no wrapper, Weir's or another's, and leaves errno alone. Freestanding.
#pragma once

#include <sys/syscall.h>

#include <array>

#ifndef __x86_64__
#error "Weir supports x86-64 only"
#endif

namespace weir {

/// Returns a negated errno on failure.
template <class... Arguments>
[[gnu::always_inline]] inline long system_call(long number, Arguments... arguments) {
  // NOLINTNEXTLINE(google-readability-casting): pointers and integers alike become registers.
  const std::array<long, 6> values{(long)arguments...};
  register long fourth asm("r10") = values[3];
  register long fifth asm("r8") = values[4];
  register long sixth asm("r9") = values[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(values[0]), "S"(values[1]), "d"(values[2]), "r"(fourth), "r"(fifth), "r"(sixth)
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
