// A runtime for one process tree, in a process of its own that is no child of the command.
#pragma once

#include <sys/types.h>

#include "runtime/plan/plan.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {

struct LayeredPlan {
  Plan plan;
  uint32_t layer;
};

using Ready = std::function<void(const Result<>& outcome)>;
/// Runs in a thread of the runtime, for the runtime's whole life. The runtime is ready only once `ready` is called.
using HostedService = std::function<void(const std::filesystem::path& directory, const Ready& ready)>;

struct PrivateRuntime {
  RuntimeAddress address;
  pid_t pid;
};

/// Returns once the stacks are mounted. The runtime then waits for the caller to attach, and ends by itself when no
/// process is attached or about to attach.
Result<PrivateRuntime> start_private_runtime(std::vector<LayeredPlan> plans, const RunRecord& record,
                                             const HostedService& service);

/// For process 1, whose end would kill the runtime: stops the runtime though processes are attached, and waits.
void stop_private_runtime(const PrivateRuntime& runtime);

}  // namespace weir::cli
