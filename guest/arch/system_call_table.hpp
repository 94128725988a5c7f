// The one table from system calls to operations, for the seccomp filter and the interposer's `syscall`. Freestanding.
#pragma once

#include <fcntl.h>

#include <weir/call.hpp>

#include "guest/arch/system_call.hpp"

namespace weir {

/// What a system call does, and where it keeps its arguments.
struct CallShape {
  /// An `implied` call is no file call, but uses a file as `op` would.
  enum class Family : uint8_t {
    buffer,
    vector,
    copy,
    named,
    aio,
    ring,
    exec,
    sigaction,
    implied,
    getcwd,
    landlock,
    fork,
    dup,
    send
  };
  static constexpr int8_t none = -1;

  int16_t number;
  Family family;
  Op op = Op::read;
  // Indexes of arguments.
  int8_t descriptor = none;
  int8_t path = none;
  int8_t offset = none;
  /// The second file of a copy, a rename or a link.
  int8_t other_descriptor = none;
  int8_t other_path = none;
  // Those that become a request's `flags`, `argument` and, for a symlink, `target`.
  int8_t flags = none;
  int8_t argument = none;
  int8_t text = none;
  /// The flags that the call has by its nature, as lstat has AT_SYMLINK_NOFOLLOW.
  uint32_t own_flags = 0;

  /// openat2 has its flags and mode in memory, where the door must read them.
  template <class Arguments>
  [[nodiscard]] uint32_t flags_in(const Arguments& all) const {
    return own_flags | (flags != none ? static_cast<uint32_t>(all[flags]) & call_flag::kernel_flags : 0);
  }

  /// unlinkat also removes directories, and its third argument says when.
  [[nodiscard]] Op op_given(uint64_t third_argument) const {
    return number == SYS_unlinkat && (third_argument & AT_REMOVEDIR) != 0 ? Op::rmdir : op;
  }
};

/// Memory that a named call reads or fills, other than its paths.
struct CallBuffer {
  /// A `nested` buffer holds a pointer to another.
  enum class Kind : uint8_t { none, text, input, output, nested };

  Kind kind = Kind::none;
  // Indexes of arguments. An output with a `length` is filled as far as the call's result says.
  int8_t address = CallShape::none;
  int8_t length = CallShape::none;
  /// Where it has no `length`.
  uint16_t size = 0;
};

/// An output comes first. It leaves out openat2's open_how.
std::array<CallBuffer, 2> buffers_of(long number);

std::span<const CallShape> governed_calls();
/// Null for a call that no door governs.
const CallShape* shape_of(long number);

}  // namespace weir
