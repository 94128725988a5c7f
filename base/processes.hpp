// What /proc tells of other processes.
#pragma once

#include <string>
#include <vector>

namespace weir {

/// The pids of those whose working directory is `directory` or lies under it, so far as this process may see them.
/// It makes no call on the directory itself.
std::vector<std::string> processes_working_in(const std::string& directory);

}  // namespace weir
