// The system call at whose end a traced thread has stopped. Freestanding.
#pragma once

#include <sys/ptrace.h>
#include <sys/user.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "guest/arch/system_call.hpp"

namespace weir {

struct TracedCall {
#ifdef __x86_64__
  static constexpr bool can_be_changed = true;

  static std::optional<TracedCall> of(pid_t thread) {
    user_regs_struct at{};
    if (system_call(SYS_ptrace, PTRACE_GETREGS, thread, 0, &at) != 0) return std::nullopt;
    return TracedCall{
        static_cast<long>(at.orig_rax), static_cast<long>(at.rax), {at.rdi, at.rsi, at.rdx, at.r10, at.r8, at.r9}};
  }
  static void set_result(pid_t thread, long value) {
    system_call(SYS_ptrace, PTRACE_POKEUSER, thread, offsetof(user_regs_struct, rax), value);
  }
#else
  /// On aarch64 the kernel has overwritten the result, or the first argument, by the time that a tracer looks.
  static constexpr bool can_be_changed = false;

  static std::optional<TracedCall> of(pid_t /*thread*/) { return std::nullopt; }
  static void set_result(pid_t /*thread*/, long /*value*/) {}
#endif

  long number;
  long result;
  std::array<uint64_t, 6> arguments;
};

}  // namespace weir
