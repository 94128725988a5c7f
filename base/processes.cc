#include "base/processes.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/numbers.hpp"

namespace weir {

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Credentials own_credentials() {
  std::vector<uint32_t> groups(static_cast<size_t>(std::max(::getgroups(0, nullptr), 0)));
  groups.resize(static_cast<size_t>(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
  return {::geteuid(), ::getegid(), static_cast<uint32_t>(::getpid()), groups};
}

uint64_t number_after(std::string_view text, std::string_view label, int base) {
  const size_t at = text.find(label);
  return at == std::string_view::npos ? 0 : number_in(text.substr(at + label.size()), base);
}

uint32_t parent_process(uint32_t pid) {
  const std::string status = read_whole(fmt::format("/proc/{}/status", pid)).value_or("");
  return static_cast<uint32_t>(number_after(status, "\nPPid:\t"));
}

std::vector<std::string> processes_working_in(const std::string& directory) {
  std::vector<std::string> found;
  for (const std::string& pid : names_in("/proc")) {
    if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
    std::error_code hidden;
    const std::string place = std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", pid), hidden);
    if (place == directory || place.starts_with(directory + '/')) found.push_back(pid);
  }
  std::ranges::stable_sort(found, {}, &std::string::size);  // From the order of text to the order of numbers.
  return found;
}

}  // namespace weir
