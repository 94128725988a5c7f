// The `allow` key of a stack file.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

/// The other end of a control connection, as the kernel reports it.
struct Peer {
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t pid = 0;
  std::vector<uint32_t> other_groups{};
  /// The peer showed the runtime's token, so it descends from the `weir run` that made the runtime.
  bool has_token = false;
  /// The peer came by the abstract socket, and so has not shown that it may reach the runtime's directory.
  bool needs_token = false;
  /// The owner of the token that the peer showed. The peer is its child under another user, and may map the same.
  const Peer* token_owner = nullptr;
  /// The peer is in the daemon's admin group, which may change everything.
  bool is_admin = false;
};

/// Whether `peer` may use a stack of this process's user.
bool may_use(const Peer& peer, const Allowed& allowed);

struct AllowOptions {
  std::vector<Located<std::string>> user;
  std::vector<Located<std::string>> group;

  static constexpr auto fields = std::tuple{
      field("user", &AllowOptions::user, "Users, by name or number; \"*\" is everyone"),
      field("group", &AllowOptions::group, "Groups, by name or number"),
  };
};

/// Looks the names up, and leaves `options` in its normal form. One file serves many machines, so a name that this one
/// does not know is only a warning.
Allowed resolve_allowed(AllowOptions& options, Warnings& warnings);

}  // namespace weir
