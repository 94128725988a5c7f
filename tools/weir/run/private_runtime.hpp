// A runtime for one process tree, in a process of its own that is no child of the command.
#pragma once

#include <sys/types.h>

#include "runtime/plan/plan.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/run/runtime_hold.hpp"

namespace weir::cli {

struct LayeredPlan {
  Plan plan;
  uint32_t layer;
};

inline bool is_store(const Plan& plan) { return plan.holds_files || plan.mount.kind == Kind::key_value; }

/// The name of a private runtime's process.
inline constexpr const char* runtime_name = "weir-runtime";

using Ready = std::function<void(const Result<>& outcome)>;
/// Runs in a thread of the runtime, for the runtime's whole life. The runtime is ready only once `ready` is called.
using HostedService = std::function<void(const std::filesystem::path& directory, const Ready& ready)>;

struct PrivateRuntime {
  RuntimeAddress address;
  pid_t pid;
  /// In the order of mounting.
  std::vector<MountName> stores{};
  /// Only a runtime with stores is held.
  std::optional<RuntimeHold> hold{};
};

/// Returns once the stacks are mounted. The runtime then waits for the caller to attach, and ends by itself when no
/// process is attached or about to attach. File stores are also mounted through FUSE where that can be had, which may
/// move the caller to a new mount namespace.
Result<PrivateRuntime> start_private_runtime(std::vector<LayeredPlan> plans, const RunRecord& record,
                                             const HostedService& service);

/// For process 1, whose end would kill the runtime: stops the runtime though processes are attached, and waits.
void stop_private_runtime(const PrivateRuntime& runtime);

}  // namespace weir::cli
