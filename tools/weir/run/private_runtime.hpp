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
/// Runs in a thread of the runtime for as long as that lives. The runtime is ready only when it has said so.
using Companion = std::function<void(const std::filesystem::path& directory, const Ready& ready)>;

struct PrivateRuntime {
  Address address;
  pid_t pid;
};

/// Returns once the stacks are mounted. The runtime then expects one arrival, the caller's, and ends by itself when
/// no process is attached or on its way.
Result<PrivateRuntime> start_private_runtime(std::vector<LayeredPlan> plans, const RunNote& note,
                                             const Companion& companion);

/// For process 1, whose end would kill the runtime: ends it though processes are attached, and waits for that.
void stop_private_runtime(const PrivateRuntime& runtime);

}  // namespace weir::cli
