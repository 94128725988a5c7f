// From the options of `weir run` to the stacks that they ask for.
#pragma once

#include "tools/weir/command.hpp"
#include "tools/weir/run/private_runtime.hpp"

namespace weir::cli {

struct WantedStacks {
  /// The limits first, if there are any.
  std::vector<LayeredPlan> own;
  /// The ids of the daemon's stacks that `--stack` names.
  std::vector<std::string> mounted;
  /// The controller that `--policy` asks for.
  Companion controller;
};

Result<WantedStacks> wanted_stacks(const Arguments& arguments, const std::vector<std::string>& paths,
                                   const std::optional<Daemon>& daemon);

/// The directories given to `option`, absolute and after symbolic links.
Result<std::vector<std::string>> resolved_paths(const Arguments& arguments, const std::string& option);

}  // namespace weir::cli
