// See guest/arch/cpu.hpp.
#pragma once

#include <elf.h>
#include <linux/audit.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weir::cpu {

inline constexpr uint16_t elf_machine = EM_X86_64;
inline constexpr uint32_t audit_architecture = AUDIT_ARCH_X86_64;
/// Of a preloaded library's thread-local storage. Beside an auditor, the loader refuses more.
inline constexpr size_t largest_tls_alignment = 64;

/// A clock that costs a few nanoseconds to read.
inline uint64_t ticks() { return __builtin_ia32_rdtsc(); }
/// The kernel's name for that clock. It is the kernel's own clock source only where it is steady on all cores.
inline constexpr const char* ticks_source = "tsc";

/// For the body of a spin loop.
inline void pause() { __builtin_ia32_pause(); }

/// The core's number, with no system call: Linux keeps it in the limit of a segment, and not every processor has
/// RDTSCP. Under an emulator that has no such segment, it is a number that no core has.
inline uint32_t current() {
  constexpr uint32_t selector = 0x7b;
  uint32_t limit = UINT32_MAX;
  asm volatile("lsl %1, %0" : "+r"(limit) : "r"(selector) : "cc");
  return limit & 0xfffU;
}

/// The compiler's own prefetch would fetch the line as shared, and the write would then miss again.
inline void prefetch_to_write(const void* address) { asm("prefetchw (%0)" : : "r"(address)); }

/// For a counter that only this thread writes. It takes no bus lock, and is one instruction, so a signal handler
/// cannot come between the load and the store.
[[gnu::always_inline]] inline void add_as_owner(std::atomic<uint64_t>& counter, uint64_t amount) {
  asm volatile("addq %1, %0" : "+m"(counter) : "er"(amount));
}

}  // namespace weir::cpu
