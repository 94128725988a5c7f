/* Wraps functions as the memory hooks of MPI libraries do: each makes its call by `syscall`. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void* mmap64(void* address, size_t size, int protection, int flags, int descriptor, off64_t offset) {
  return (void*)syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
}
int munmap(void* address, size_t size) { return (int)syscall(SYS_munmap, address, size); }
ssize_t write(int descriptor, const void* bytes, size_t size) { return syscall(SYS_write, descriptor, bytes, size); }
