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

/// A stack of `modules` in front of the kernel's own files. Null modules are left out.
Result<Plan> plan_on_real_files(const std::string& mount, std::vector<Value> modules);

/// The directories given to `option`, absolute and after symbolic links.
Result<std::vector<std::string>> resolved_paths(const Arguments& arguments, const std::string& option);

/// Reads the file, and adds a stack to `plans` for each share that has none there. `next_layer` is free for them.
Result<Companion> host_controller(const std::string& name, const std::vector<std::string>& paths,
                                  std::vector<LayeredPlan>& plans, uint32_t next_layer);

}  // namespace weir::cli
