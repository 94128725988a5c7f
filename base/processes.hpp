// The environment and the groups of this process, and what /proc tells of others.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weir {

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

std::vector<uint32_t> supplementary_groups();

/// 0 if the process has no parent, or cannot be seen.
uint32_t parent_process(uint32_t pid);

/// The pids of the visible processes whose working directory is `directory` or lies under it. It makes no system call
/// on the directory itself.
std::vector<std::string> processes_working_in(const std::string& directory);

}  // namespace weir
