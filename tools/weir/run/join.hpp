// A command whose store is already running, in a daemon or for another command, joins it there.
#pragma once

#include "tools/weir/run/named_lock.hpp"
#include "tools/weir/run/private_runtime.hpp"
#include "tools/weir/run/runtime_hold.hpp"

namespace weir::cli {

/// A runtime with stores that this process has joined.
struct JoinedRuntime {
  RuntimeAddress address;
  /// Nothing for a daemon.
  std::optional<RuntimeHold> hold;
  std::vector<MountName> stores{};
};

struct Joined {
  std::vector<JoinedRuntime> runtimes{};
  /// Keeps other commands from opening the remaining images. Release it once a runtime has opened them.
  NamedLocks opening{};
};

/// A command that only reads need not wait for another that only reads.
enum class ImageUse : bool { reads, writes };

/// Joins the stores among `plans` that are running, and removes those from `plans`. If the holder of an image cannot
/// be joined, it says so and waits for WEIR_TIMEOUT.
Result<Joined> join_running_stores(std::vector<LayeredPlan>& plans, ImageUse use = ImageUse::writes);

}  // namespace weir::cli
