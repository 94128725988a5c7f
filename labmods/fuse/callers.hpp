// What /proc says about the thread that made a call.
#pragma once

#include <string>
#include <vector>

#include <weir/door.hpp>

namespace weir::fuse_door {

struct CallerInfo {
  CallerInfo() = default;
  CallerInfo(const CallerInfo&) = delete;

  Caller caller;
  pid_t thread = 0;
  bool is_allowed = false;
  std::vector<uint32_t> groups;
  /// The effective capabilities; 0 for a caller in another user namespace, where anybody can have all capabilities.
  uint64_t capabilities = 0;
  std::string program;
  Instant seen_at{};
};

/// Fills in the caller's process id, groups, capabilities and program.
void identify(CallerInfo& caller_info);

/// The kernel runs no handler until the call has ended, so this looks for stop signals that are still pending.
CallerState state_of(pid_t thread);

}  // namespace weir::fuse_door
