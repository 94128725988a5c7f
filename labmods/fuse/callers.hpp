// What /proc tells of the thread that made a call.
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
  /// The effective ones. None if it is in another user namespace, where anybody may have them all.
  uint64_t capabilities = 0;
  std::string program;
  Instant seen_at{};
};

/// Fills in its process, its groups, its capabilities and its program.
void identify(CallerInfo& caller_info);

/// The kernel runs no handler until the call has ended, so a stop signal counts while it is still pending.
CallerState state_of(pid_t thread);

}  // namespace weir::fuse_door
