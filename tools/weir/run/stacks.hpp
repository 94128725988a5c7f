// From the options of `weir run` to the stacks that they ask for.
#pragma once

#include "tools/weir/command.hpp"
#include "tools/weir/run/private_runtime.hpp"

namespace weir::cli {

struct WantedStacks {
  /// The run's own stacks. The stack for its limits comes first, if there is one.
  std::vector<LayeredPlan> own;
  /// The ids of the daemon's stacks that `--stack` names.
  std::vector<std::string> mounted;
  /// The controller that `--policy` asks for.
  HostedService controller;
  uint32_t unused_layer = 0;
};

Result<WantedStacks> wanted_stacks(const Arguments& arguments, const std::vector<std::string>& paths,
                                   const std::optional<Daemon>& daemon);

/// A stack of `modules` in front of the kernel's own files. Null modules are left out.
Result<Plan> plan_on_real_files(const std::string& mount, std::vector<Value> modules);

/// A governed path must exist, or a misspelt one would govern nothing. An excepted one may be made later.
enum class Existence : bool { optional, required };

/// The directories given to `option`, absolute and after symbolic links.
Result<std::vector<std::string>> resolved_paths(const Arguments& arguments, const std::string& option,
                                                Existence existence);

/// For `--policy`: reads the file, and adds a stack to `plans`, in `next_layer`, for each share that has none there.
Result<HostedService> host_controller(const std::string& name, const std::vector<std::string>& paths,
                                      std::vector<LayeredPlan>& plans, uint32_t next_layer);

}  // namespace weir::cli
