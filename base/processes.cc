#include "base/processes.hpp"

#include <filesystem>

namespace weir {

std::vector<std::string> processes_working_in(const std::string& directory) {
  namespace fs = std::filesystem;
  std::vector<std::string> found;
  std::error_code error;
  for (fs::directory_iterator entry{"/proc", error}; !error && entry != fs::directory_iterator{};
       entry.increment(error)) {
    const std::string pid = entry->path().filename();
    if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
    std::error_code hidden;
    const std::string place = fs::read_symlink(entry->path() / "cwd", hidden);
    if (place == directory || place.starts_with(directory + '/')) found.push_back(pid);
  }
  return found;
}

}  // namespace weir
