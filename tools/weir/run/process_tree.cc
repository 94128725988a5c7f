#include "tools/weir/run/process_tree.hpp"

#include <dirent.h>
#include <fmt/core.h>
#include <unistd.h>

#include "base/numbers.hpp"
#include "base/processes.hpp"
#include "guest/attach/filter.hpp"

namespace weir::cli {

std::string contents(const std::string& path) {
  const guest::ScopedDescriptor file = guest::open_scoped(path.c_str(), O_RDONLY);
  std::string text;
  std::array<char, 4096> piece{};
  for (long length = 0; file && (length = system_call(SYS_read, file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), static_cast<size_t>(length));
  }
  return text;
}

std::string proc(pid_t process, std::string_view name) { return fmt::format("/proc/{}/{}", process, name); }

std::array<uint64_t, 2> moved_by(pid_t process, std::string_view file) {
  const std::string text = contents(proc(process, file));
  return {number_after(text, "\nread_bytes: "), number_after(text, "\nwrite_bytes: ")};
}

void add_children(pid_t process, std::vector<pid_t>& found) {
  DIR* threads = ::opendir(proc(process, "task").c_str());
  while (const dirent* thread = threads != nullptr ? ::readdir(threads) : nullptr) {
    if (thread->d_name[0] == '.') continue;
    const std::string children = contents(proc(process, "task/") + thread->d_name + "/children");
    for (std::string_view rest = children; !rest.empty();) {
      found.push_back(static_cast<pid_t>(number_in(guest::take_until(rest, " "))));
    }
  }
  if (threads != nullptr) ::closedir(threads);
}

std::string_view obstacle_to_watching() {
  if (!guest::has_own_proc()) return "/proc is not that of this pid namespace";
  if (::access("/proc/self/io", R_OK) != 0) return "this kernel has no /proc/PID/io";
  return ::access("/proc/thread-self/children", R_OK) == 0 ? "" : "this kernel has no /proc/PID/task/TID/children";
}

std::vector<pid_t> process_tree() {
  std::vector<pid_t> tree{::getpid()};
  for (size_t next = 0; next < tree.size(); ++next) add_children(tree[next], tree);
  return tree;
}

std::array<uint64_t, 2> moved_by_process_tree() {
  std::array<uint64_t, 2> total{};
  for (const pid_t process : process_tree())
    std::ranges::transform(total, moved_by(process), total.begin(), std::plus{});
  return total;
}

}  // namespace weir::cli
