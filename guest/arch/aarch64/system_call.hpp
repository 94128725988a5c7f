// See guest/arch/system_call.hpp.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>

#include <cstddef>

namespace weir {

[[gnu::always_inline]] inline long enter_kernel(long number, long first, long second, long third, long fourth,
                                                long fifth, long sixth) {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = first;
  register long x1 asm("x1") = second;
  register long x2 asm("x2") = third;
  register long x3 asm("x3") = fourth;
  register long x4 asm("x4") = fifth;
  register long x5 asm("x5") = sixth;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}

namespace legacy_call {
enum : long {
  access = -1000,
  chmod,
  chown,
  creat,
  dup2,
  epoll_wait,
  fork,
  futimesat,
  getdents,
  lchown,
  link,
  lstat,
  mkdir,
  mknod,
  open,
  poll,
  readlink,
  rename,
  rmdir,
  stat,
  symlink,
  unlink,
  utime,
  utimes,
  vfork
};
}

inline constexpr long poll_call = SYS_ppoll;
inline long bare_access(const char* path, int mode) {
  return enter_kernel(SYS_faccessat, AT_FDCWD, reinterpret_cast<long>(path), mode, 0, 0, 0);
}
inline long bare_readlink(const char* path, char* text, size_t size) {
  return enter_kernel(SYS_readlinkat, AT_FDCWD, reinterpret_cast<long>(path), reinterpret_cast<long>(text),
                      static_cast<long>(size), 0, 0);
}

}  // namespace weir
