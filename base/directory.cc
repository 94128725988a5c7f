#include "base/directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>

#include "base/messages.hpp"
#include "base/processes.hpp"
#include "base/unix_socket.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> path_in_variable(const char* name) {
  const std::string value = environment_variable(name);
  if (value.empty()) return std::nullopt;
  std::error_code error;
  fs::path path = fs::absolute(value, error);
  if (error) path = value;
  return path.has_filename() ? path : path.parent_path();
}

bool system_daemon_runs() {
  const Result<Descriptor> socket = connect_to(fs::path{system_directory} / socket_name, {});
  return socket || socket.error().fault == Fault::failed;
}

fs::path users_directory() {
  // `su` can leave the variable pointing at the directory of the user who ran it.
  struct stat status {};
  const auto session = path_in_variable("XDG_RUNTIME_DIR");
  if (session && ::stat(session->c_str(), &status) == 0 && status.st_uid == ::geteuid()) return *session / "weir";
  return "/dev/shm/weir-" + std::to_string(::geteuid());
}

/// Anyone may create a name in /dev/shm, and so could lead the user to a daemon of their own.
Result<fs::path> checked_as_private(const fs::path& directory) {
  struct stat status {};
  if (::lstat(directory.c_str(), &status) != 0) return directory;
  if (S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() && (status.st_mode & 077U) == 0) return directory;
  return fail(Fault::denied, "{} is not a directory of yours with mode 0700; remove it, or set WEIR_DIR",
              printable(directory.native()));
}

/// A directory that exists keeps its mode: that is how its owner says who may reach the daemon.
Result<fs::path> make_directory(const fs::path& directory, mode_t mode) {
  const std::string action = fmt::format("cannot make the directory {}", printable(directory.native()));
  struct stat status {};
  if (directory.has_relative_path() && directory.has_parent_path() &&
      ::stat(directory.parent_path().c_str(), &status) != 0 && errno == ENOENT) {
    WEIR_TRY(make_directory(directory.parent_path(), mode));
  }
  // chmod undoes the umask.
  if (::mkdir(directory.c_str(), mode) == 0 ? ::chmod(directory.c_str(), mode) != 0 : errno != EEXIST) {
    return system_failure(action);
  }
  return directory;
}

}  // namespace

Result<fs::path> find_runtime_directory() {
  if (const auto named = path_in_variable("WEIR_DIR")) return *named;
  if (system_daemon_runs()) return system_directory;
  return checked_as_private(users_directory());
}

Result<fs::path> make_runtime_directory() {
  if (const auto named = path_in_variable("WEIR_DIR")) return make_directory(*named, 0755);
  if (::geteuid() == 0) return make_directory(system_directory, 0755);
  if (system_daemon_runs()) {
    return fail("a daemon already runs at {}; set WEIR_DIR to run one of your own", system_directory);
  }
  return make_directory(users_directory(), 0700).and_then(checked_as_private);
}

Result<DirectoryLock> DirectoryLock::take(const fs::path& directory) {
  // Locks a file, because anyone who may read the directory could lock the directory itself.
  const fs::path path = directory / "weir.lock";
  const std::string action = fmt::format("cannot lock {}", printable(path.native()));
  while (true) {
    Descriptor file{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)};
    if (!file) return system_failure(action);
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return system_failure(action);
      return fail("a daemon already runs at {}; set WEIR_DIR to run another", printable(directory.native()));
    }
    // The last holder may have removed the file between open and flock.
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) return system_failure(action);
    if (status.st_nlink > 0) return DirectoryLock{path, std::move(file)};
  }
}

DirectoryLock::~DirectoryLock() {
  if (file_) ::unlink(path_.c_str());
}

}  // namespace weir
