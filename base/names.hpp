// The names of stacks and channels, on which runtimes, controllers and commands must agree.
#pragma once

#include <weir/request.hpp>
#include <weir/result.hpp>

#include "base/function_ref.hpp"

namespace weir {

/// `fs::/data`, with the path in its lexically normal form.
struct MountName {
  Kind kind = Kind::file;
  std::string path;

  [[nodiscard]] std::string text() const;
  friend bool operator==(const MountName&, const MountName&) = default;
};

Result<MountName> parse_mount_name(std::string_view text);

inline constexpr size_t max_named_channels = 65536;

/// Fails if `name` cannot be added to a stack that has `count` named channels already.
Result<> check_new_channel(const std::string& name, Position where, size_t count);

/// "bulk" for "bulk/alice", which a `per` rule has made, and for "bulk" itself.
inline std::string parent_channel(const std::string& name) { return name.substr(0, name.find('/')); }

/// When a channel is removed, the runtime adds its counts to another channel, so that the stack's totals never fall.
/// Returns that channel: the parent if it `remains`, or else `default`.
std::string channel_inheriting_counts(const std::string& removed, FunctionRef<bool(const std::string& name)> remains);

}  // namespace weir
