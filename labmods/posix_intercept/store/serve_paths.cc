// The working directory, and whole paths.
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"
#include "sharing.hpp"

extern "C" [[noreturn]] void __chk_fail();

namespace weir::intercept::store {
namespace {

using guest::PathText;

constexpr std::string_view marker_prefix = "weir-cwd-";

/// A thread may read it while another changes directory, as with the kernel's.
struct Current {
  /// One more than `working_directory_changes` when it was found.
  std::atomic<uint32_t> found_after;
  std::atomic<Store*> store;
  std::atomic<uint64_t> node;
  /// For rules to match. 0 until it has been asked for.
  std::atomic<size_t> path_size;
  std::array<char, 4096> path;
};

constinit Current current{};

[[gnu::noinline]] WorkingDirectory read_marker() {
  PathText path;
  if (system_call(SYS_getcwd, path.data(), PathText::max_size) != -ENOENT || !guest::read_link("/proc/self/cwd", path))
    return {};
  const std::string_view name = guest::base_name(path.view());
  uint64_t tag = 0;
  WorkingDirectory found;
  if (!name.starts_with(marker_prefix)) return {};
  const char* end = std::from_chars(name.data() + marker_prefix.size(), name.end(), tag).ptr;
  if (end != name.end()) std::from_chars(end + 1, name.end(), found.node);
  for (Store& store : stores()) found.store = store.tag == tag ? &store : found.store;
  return found;
}

WorkingDirectory ask_kernel() {
  struct stat status {};
  const bool has_status = guest::status_at(AT_FDCWD, "", status, guest::Freshness::cached);
  for (Store& store : stores()) {
    if (has_status && status.st_dev == kernel_device(store)) return {&store, status.st_ino};
  }
  return read_marker();
}

/// `otherwise` also enters a store that is mounted.
int change_directory(int directory, const char* path, int at_flags, Otherwise otherwise) {
  FileCall examination{Op::stat, {}, at_flags};
  // The way there may pass through a store and out again.
  if (on_path(directory, path, examination, otherwise) < 0) return -1;
  if (examination.store.empty()) return 0;
  Store& store = *store_at(examination.store);
  const files::Status& status = examination.call.status;
  if (!S_ISDIR(status.mode)) return static_cast<int>(fail_with(ENOTDIR));
  if (kernel_device(store) != 0 && move_to_kernel(directory) && otherwise(directory, path) == 0) return 0;
  FileCall check{Op::access, {.mode = X_OK}, at_flags};
  if (on_path(directory, path, check, [](int, const char*) { return fail_with(ENOENT); }) < 0) return -1;
  const guest::ScopedDescriptor marker = open_marker(store, status.node);
  return static_cast<int>(with_errno(marker ? system_call(SYS_fchdir, marker.get()) : -marker.error()));
}

long find_working_path(PathText& path) {
  FileCall file_call{Op::readlink};
  return find_whole_path(AT_FDCWD, ".", path, file_call, [](int, const char*) { return fail_with(ENOENT); });
}

}  // namespace

guest::ScopedDescriptor open_marker(const Store& store, uint64_t node) {
  long result = 0;
  for (const std::string_view parent :
       {store.link->directory, std::string_view{"/dev/shm"}, std::string_view{"/tmp"}}) {
    PathText path;
    path << parent << '/' << marker_prefix << static_cast<long>(store.tag) << '-' << static_cast<long>(node) << '-'
         << static_cast<long>(cpu::ticks() >> 1U);
    result = system_call(SYS_mkdirat, AT_FDCWD, path.c_str(), 0700);
    if (result != 0) continue;
    system_call(SYS_fchmodat, AT_FDCWD, path.c_str(), 0555);
    result = system_call(SYS_openat, AT_FDCWD, path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    system_call(SYS_unlinkat, AT_FDCWD, path.c_str(), AT_REMOVEDIR);
    if (result >= 0) break;
  }
  return guest::ScopedDescriptor{result};
}

WorkingDirectory working_directory() {
  // A vfork child has a working directory of its own, and its parent's memory.
  if (is_in_vfork_child()) return ask_kernel();
  if (const uint32_t now = working_directory_changes() + 1; current.found_after != now) {
    const WorkingDirectory found = ask_kernel();
    current.path_size = 0;
    current.node = found.node;
    current.store = found.store;
    current.found_after = now;
  }
  return {current.store, current.node};
}

bool append_working_directory(PathText& path) {
  const Store* store = is_open() ? working_directory().store : nullptr;
  if (store == nullptr) return false;
  if (current.path_size == 0 && !is_in_vfork_child()) {
    // The request that asks for the path is described by the mount point.
    current.path_size =
        static_cast<size_t>(std::ranges::copy(store->path, current.path.begin()).out - current.path.begin());
    const int saved_errno = errno;
    if (PathText whole; find_working_path(whole) == 0) {
      current.path_size =
          static_cast<size_t>(std::ranges::copy(whole.view(), current.path.begin()).out - current.path.begin());
    }
    errno = saved_errno;
  }
  path << (is_in_vfork_child() ? store->path : std::string_view{current.path.data(), current.path_size});
  return true;
}

WEIR_SERVE(int, chdir, const char* path) {
  return change_directory(AT_FDCWD, path, 0, [](int, const char* found) -> long { return real_chdir(found); });
}
WEIR_SERVE(int, fchdir, int directory) {
  if (directory == AT_FDCWD) return real_fchdir(directory);
  return change_directory(directory, "", AT_EMPTY_PATH,
                          [=](int, const char*) -> long { return real_fchdir(directory); });
}

WEIR_SERVE(char*, getcwd, char* buffer, size_t size) {
  if (working_directory().store == nullptr) return real_getcwd(buffer, size);
  PathText path;
  if (find_working_path(path) != 0) return nullptr;
  if (size <= path.size() && (size > 0 || buffer != nullptr)) {
    errno = size == 0 ? EINVAL : ERANGE;
    return nullptr;
  }
  if (buffer != nullptr && !is_writable(buffer, path.size() + 1)) {
    errno = EFAULT;
    return nullptr;
  }
  if (buffer == nullptr) buffer = static_cast<char*>(std::malloc(std::max(size, path.size() + 1)));
  return buffer != nullptr ? std::strcpy(buffer, path.c_str()) : nullptr;
}
WEIR_SERVE(char*, get_current_dir_name) {
  return working_directory().store == nullptr ? real_get_current_dir_name() : serve_getcwd(nullptr, 0);
}

WEIR_SERVE(char*, realpath, const char* path, char* buffer) {
  PathText whole;
  FileCall file_call{Op::readlink};
  char* resolved = nullptr;
  const auto otherwise = [&](int, const char* found) {
    return (resolved = real_realpath(found, buffer)) != nullptr ? 0L : -1L;
  };
  if (find_whole_path(AT_FDCWD, path, whole, file_call, otherwise) != 0 || file_call.store.empty()) return resolved;
  return buffer != nullptr ? std::strcpy(buffer, whole.c_str()) : strdup(whole.c_str());
}
WEIR_SERVE(char*, __realpath_chk, const char* path, char* buffer, size_t room) {
  if (room < PATH_MAX) __chk_fail();
  return serve_realpath(path, buffer);
}

}  // namespace weir::intercept::store
