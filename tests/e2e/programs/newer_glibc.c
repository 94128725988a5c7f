// Stands in for the functions that glibc has had only since 2.39 and 2.43. As there, they pass no wrapper.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))

static void* in_libc(const char* name) { return dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), name); }

static long plain_syscall(long number, long first, long second, long third, long fourth) {
  return ((long (*)(long, ...))in_libc("syscall"))(number, first, second, third, fourth);
}

/// It gives the child's pid in place of a descriptor.
#define PIDFD_SPAWN(name, plain)                                                                                 \
  EXPORTED int name(int* child, const char* path, const posix_spawn_file_actions_t* actions,                     \
                    const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment) {     \
    return ((__typeof__(posix_spawn)*)in_libc(plain))(child, path, actions, attributes, arguments, environment); \
  }

PIDFD_SPAWN(pidfd_spawn, "posix_spawn")
PIDFD_SPAWN(pidfd_spawnp, "posix_spawnp")

EXPORTED int openat2(int directory, const char* path, const void* how, size_t size) {
  return (int)plain_syscall(SYS_openat2, directory, (long)path, (long)how, (long)size);
}
