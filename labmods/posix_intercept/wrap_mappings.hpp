// The work of the wrappers of mappings, for `syscall`. MPI libraries overwrite those wrappers' code with a jump to
// their own, which ends in `syscall`.
#pragma once

#include <sys/types.h>

namespace weir::intercept {

void* govern_mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset);
int govern_munmap(void* address, size_t size);
int govern_shmdt(const void* address);

}  // namespace weir::intercept
