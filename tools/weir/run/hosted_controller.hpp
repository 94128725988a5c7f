// `weir run --policy`: a controller inside the run's private runtime.
#pragma once

#include "controller/policy/policies.hpp"
#include "tools/weir/run/private_runtime.hpp"

namespace weir::cli {

/// Reads the file, and adds a stack to `plans` for each share that has none there. `next_layer` is free for them.
Result<Companion> host_controller(const std::string& name, const std::vector<std::string>& paths,
                                  std::vector<LayeredPlan>& plans, uint32_t next_layer);

}  // namespace weir::cli
