// The one table from system calls to operations, for the seccomp filter and the interposer's `syscall`. Freestanding.
#pragma once

#include <fcntl.h>

#include <weir/request.hpp>

#include "guest/arch/system_call.hpp"

namespace weir {

/// What a system call does, and where it keeps its arguments.
struct CallShape {
  enum class Family : uint8_t { buffer, vector, copy, named, aio, ring, exec, sigaction };
  static constexpr int8_t none = -1;

  int16_t number;
  Family family;
  Op op = Op::read;
  // Indexes of arguments.
  int8_t descriptor = none;
  int8_t path = none;
  int8_t offset = none;
  /// A call that names two places is charged once, to the first that is governed.
  int8_t other_descriptor = none;
  int8_t other_path = none;

  /// unlinkat also removes directories, and its third argument says when.
  [[nodiscard]] Op op_given(uint64_t third_argument) const {
    return number == SYS_unlinkat && (third_argument & AT_REMOVEDIR) != 0 ? Op::rmdir : op;
  }
};

std::span<const CallShape> governed_calls();
/// Null for a call that no door governs.
const CallShape* shape_of(long number);

}  // namespace weir
