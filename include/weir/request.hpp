// One operation, with its context. Freestanding.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <weir/units.hpp>

namespace weir {

/// The kinds of request. A module may take several, so each is a bit.
enum class Kind : uint8_t { none = 0, file = 1, key_value = 2, block = 4, opaque = 8, any = 15 };

constexpr Kind operator|(Kind left, Kind right) { return Kind(uint8_t(left) | uint8_t(right)); }
constexpr bool includes(Kind kinds, Kind kind) { return (uint8_t(kinds) & uint8_t(kind)) != 0; }

/// New operations go at the end: the numbers are in shared memory.
// clang-format off
enum class Op : uint8_t {
  read, write, sync,
  open, stat, access, readdir, readlink, unlink, rename, mkdir, rmdir, link, symlink, mknod,
  chmod, chown, utime, truncate, fallocate, xattr, statfs,
};

inline constexpr std::array op_names{
  "read", "write", "sync",
  "open", "stat", "access", "readdir", "readlink", "unlink", "rename", "mkdir", "rmdir", "link", "symlink", "mknod",
  "chmod", "chown", "utime", "truncate", "fallocate", "xattr", "statfs",
};
// clang-format on

constexpr bool moves_data(Op op) { return op <= Op::write; }
constexpr bool is_metadata(Op op) { return op > Op::sync; }

/// A channel of one stack. It keeps its number for as long as it exists.
enum class ChannelId : uint32_t {};
inline constexpr ChannelId default_channel{0};

/// A module's place in its stack's file.
enum class ModuleIndex : uint8_t {};
inline constexpr ModuleIndex no_module{0xff};

/// Who asks. `job` and `context` are what the program says of itself.
struct Caller {
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t pid = 0;
  std::span<const uint32_t> other_groups{};
  /// The executable's base name as it was started, and with links resolved: `awk` and `gawk`.
  std::string_view program{};
  std::string_view resolved_program{};
  std::string_view job{};
  std::string_view thread{};
  std::string_view context{};
};

/// What a limit counts.
struct Cost {
  Bytes bytes{};
  uint64_t calls = 0;

  friend constexpr bool operator==(const Cost&, const Cost&) = default;
};

struct Request {
  Kind kind = Kind::file;
  Op op = Op::read;
  /// Whether the module that is looking at it has asked to see it again.
  bool is_resumed = false;
  ChannelId channel = default_channel;
  /// The channel whose options apply: `channel` itself, or the one that a `per` rule made it from.
  ChannelId options_channel = default_channel;
  /// The size of the whole call.
  Bytes size{};
  /// What a limit charges now. It is less than the whole when the call is paid for in instalments.
  Cost due{};
  /// Absolute, with symbolic links resolved. Empty for a block request.
  std::string_view path{};
  const Caller* caller = nullptr;
  /// Set before `complete`: the bytes that moved, or a negated errno.
  int64_t result = 0;

  [[nodiscard]] bool resumed() const { return is_resumed; }
};

}  // namespace weir
