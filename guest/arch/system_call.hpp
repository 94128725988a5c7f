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

}  // namespace weir
