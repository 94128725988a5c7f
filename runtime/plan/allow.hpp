// The `allow` key of a stack file.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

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
