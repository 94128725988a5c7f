// Who this process is, its environment, and what /proc tells of others.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

struct Credentials {
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t pid = 0;
  std::vector<uint32_t> other_groups{};
};
Credentials own_credentials();

/// What a client says of itself, for rules to match.
struct CallerNames {
  std::string program{};
  std::string resolved_program{};
  std::string job{};
  std::string account{};
};

/// The number that follows `label` in the text of a file in /proc; 0 if there is none.
uint64_t number_after(std::string_view text, std::string_view label, int base = 10);

/// 0 if the process has no parent, or cannot be seen.
uint32_t parent_process(uint32_t pid);

/// The pids of the visible processes whose working directory is `directory` or lies under it. It makes no system call
/// on the directory itself.
std::vector<std::string> processes_working_in(const std::string& directory);

}  // namespace weir
