// A bare system call: it passes no wrapper, Weir's or another's, and leaves errno alone. Freestanding.
//
// `legacy_call` has the calls that only x86-64 has. Elsewhere their numbers are negative, and match no call.
// `poll_call`, `bare_access` and `bare_readlink` are the calls that glibc makes on this processor, which a program's
// seccomp filter is likeliest to allow.
#pragma once

#include <array>

#include "newer_linux.hpp"

#if defined(__x86_64__)
#include "x86_64/system_call.hpp"
#elif defined(__aarch64__)
#include "aarch64/system_call.hpp"
#else
#error "Weir supports x86-64 and aarch64 only"
#endif

namespace weir {

/// Returns a negated errno on failure.
template <class... Arguments>
[[gnu::always_inline]] inline long system_call(long number, Arguments... arguments) {
  // NOLINTNEXTLINE(google-readability-casting): pointers and integers alike become registers.
  const std::array<long, 6> values{(long)arguments...};
  return enter_kernel(number, values[0], values[1], values[2], values[3], values[4], values[5]);
}

}  // namespace weir
