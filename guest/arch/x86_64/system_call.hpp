// See guest/arch/system_call.hpp.
#pragma once

#include <sys/syscall.h>

#include <cstddef>

namespace weir {

[[gnu::always_inline]] inline long enter_kernel(long number, long first, long second, long third, long fourth,
                                                long fifth, long sixth) {
  register long r10 asm("r10") = fourth;
  register long r8 asm("r8") = fifth;
  register long r9 asm("r9") = sixth;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

namespace legacy_call {
enum : long {
  access = SYS_access,
  chmod = SYS_chmod,
  chown = SYS_chown,
  creat = SYS_creat,
  dup2 = SYS_dup2,
  epoll_wait = SYS_epoll_wait,
  fork = SYS_fork,
  futimesat = SYS_futimesat,
  getdents = SYS_getdents,
  lchown = SYS_lchown,
  link = SYS_link,
  lstat = SYS_lstat,
  mkdir = SYS_mkdir,
  mknod = SYS_mknod,
  open = SYS_open,
  poll = SYS_poll,
  readlink = SYS_readlink,
  rename = SYS_rename,
  rmdir = SYS_rmdir,
  stat = SYS_stat,
  symlink = SYS_symlink,
  unlink = SYS_unlink,
  utime = SYS_utime,
  utimes = SYS_utimes,
  vfork = SYS_vfork
};
}

inline constexpr long poll_call = SYS_poll;
inline long bare_access(const char* path, int mode) {
  return enter_kernel(SYS_access, reinterpret_cast<long>(path), mode, 0, 0, 0, 0);
}
inline long bare_readlink(const char* path, char* text, size_t size) {
  return enter_kernel(SYS_readlink, reinterpret_cast<long>(path), reinterpret_cast<long>(text), static_cast<long>(size),
                      0, 0, 0);
}

}  // namespace weir
