#include "callers.hpp"

#include <filesystem>

#include "base/files.hpp"
#include "guest/attach/fixed_text.hpp"
#include "guest/door/stop_signals.hpp"

namespace weir::fuse_door {
namespace {

std::string directory_of(pid_t thread) { return "/proc/" + std::to_string(thread); }

/// Empty if the thread has gone.
std::string status_of(pid_t thread) { return read_whole(directory_of(thread) + "/status").value_or(""); }

uint64_t mask_in(std::string_view status, std::string_view name) {
  return number_in(guest::proc_field(status, name), 16);
}

}  // namespace

void identify(CallerInfo& caller_info) {
  const std::string status = status_of(caller_info.thread);
  if (!status.empty()) caller_info.caller.pid = number_in<uint32_t>(guest::proc_field(status, "Tgid:"));
  for (std::string_view groups = guest::proc_field(status, "Groups:"); !groups.empty() && groups[0] != ' ';) {
    caller_info.groups.push_back(number_in<uint32_t>(guest::take_until(groups, " ")));
  }
  std::error_code unknown;
  const uint64_t capabilities = caller_info.caller.user != 0 ? mask_in(status, "CapEff:") : 0;
  if (capabilities != 0 &&
      std::filesystem::equivalent(directory_of(caller_info.thread) + "/ns/user", "/proc/self/ns/user", unknown)) {
    caller_info.capabilities = capabilities;
  }
  caller_info.program = std::filesystem::read_symlink(directory_of(caller_info.thread) + "/exe", unknown).filename();
  caller_info.caller.other_groups = caller_info.groups;
  caller_info.caller.program = caller_info.caller.resolved_program = caller_info.program;
}

CallerState state_of(pid_t thread) {
  const std::string status = status_of(thread);
  const uint64_t pending = (mask_in(status, "SigPnd:") | mask_in(status, "ShdPnd:")) & ~mask_in(status, "SigBlk:") &
                           ~mask_in(status, "SigIgn:");
  const uint64_t handled = mask_in(status, "SigCgt:");
  if ((pending & (signal_bit(SIGKILL) | (stop_signal_bits & ~handled))) != 0) return CallerState::dying;
  return (pending & stop_signal_bits) != 0 ? CallerState::told_to_stop : CallerState::waiting;
}

}  // namespace weir::fuse_door
