#include "callers.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "guest/door/stop_signals.hpp"

namespace weir::fuse_door {
namespace {

std::string directory_of(pid_t thread) { return "/proc/" + std::to_string(thread); }

/// Every field is empty if the thread has gone.
class Status {
 public:
  explicit Status(pid_t thread) {
    std::ifstream file{directory_of(thread) + "/status"};
    std::getline(file, text_, '\0');
  }

  [[nodiscard]] std::istringstream field(const std::string& name) const {
    const size_t line = text_.find('\n' + name + ':');
    if (line == std::string::npos) return {};
    const size_t start = line + name.size() + 2;
    return std::istringstream{text_.substr(start, text_.find('\n', start) - start)};
  }

  [[nodiscard]] uint64_t mask(const std::string& name) const {
    uint64_t bits = 0;
    field(name) >> std::hex >> bits;
    return bits;
  }

 private:
  std::string text_;
};

}  // namespace

void identify(CallerInfo& caller_info) {
  const Status status{caller_info.thread};
  status.field("Tgid") >> caller_info.caller.pid;
  std::istringstream groups = status.field("Groups");
  for (uint32_t group = 0; groups >> group;) caller_info.groups.push_back(group);
  std::error_code unknown;
  const uint64_t capabilities = caller_info.caller.user != 0 ? status.mask("CapEff") : 0;
  if (capabilities != 0 &&
      std::filesystem::equivalent(directory_of(caller_info.thread) + "/ns/user", "/proc/self/ns/user", unknown)) {
    caller_info.capabilities = capabilities;
  }
  caller_info.program = std::filesystem::read_symlink(directory_of(caller_info.thread) + "/exe", unknown).filename();
  caller_info.caller.other_groups = caller_info.groups;
  caller_info.caller.program = caller_info.caller.resolved_program = caller_info.program;
}

CallerState state_of(pid_t thread) {
  const Status status{thread};
  const uint64_t pending =
      (status.mask("SigPnd") | status.mask("ShdPnd")) & ~status.mask("SigBlk") & ~status.mask("SigIgn");
  const uint64_t handled = status.mask("SigCgt");
  if ((pending & (signal_bit(SIGKILL) | (stop_signal_bits & ~handled))) != 0) return CallerState::dying;
  return (pending & stop_signal_bits) != 0 ? CallerState::told_to_stop : CallerState::waiting;
}

}  // namespace weir::fuse_door
