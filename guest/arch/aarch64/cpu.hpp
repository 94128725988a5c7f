// See guest/arch/cpu.hpp, and guest/arch/x86_64/cpu.hpp for what each name is for.
#pragma once

#include <elf.h>
#include <linux/audit.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "guest/arch/system_call.hpp"

namespace weir::cpu {

inline constexpr uint16_t elf_machine = EM_AARCH64;
inline constexpr uint32_t audit_architecture = AUDIT_ARCH_AARCH64;
inline constexpr size_t largest_tls_alignment = 16;

/// The counter runs at 24 MHz on some machines and over 1 GHz on others, so it is scaled.
inline uint64_t ticks() {
  uint64_t count = 0;
  uint64_t hertz = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  asm("mrs %0, cntfrq_el0" : "=r"(hertz));
  return count * ((2'500'000'000 + hertz / 2) / hertz);
}
inline constexpr const char* ticks_source = "arch_sys_counter";

/// YIELD does nothing on a core with one thread. This takes about as long as x86's PAUSE.
inline void pause() { asm volatile("isb"); }

/// No register holds it. It is asked only beside a wake-up, which is a system call too.
inline uint32_t current() {
  uint32_t core = 0xfff;
  system_call(SYS_getcpu, &core, nullptr, nullptr);
  return core;
}

inline void prefetch_to_write(const void* address) { __builtin_prefetch(address, 1); }

/// No single instruction adds to memory but an atomic one.
[[gnu::always_inline]] inline void add_as_owner(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace weir::cpu
