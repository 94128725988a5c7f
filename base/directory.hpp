// The runtime's directory: finding it, making it, and keeping a second runtime out of it.
#pragma once

#include <filesystem>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir {

inline constexpr const char* socket_name = "weir.sock";
inline constexpr const char* system_directory = "/run/weir";

/// The absolute path, which need not exist, where clients look for the daemon: WEIR_DIR, else /run/weir if a system
/// daemon runs, else the user's own directory. Fails if another user could have written to that last directory.
Result<std::filesystem::path> find_runtime_directory();

/// The directory for a new daemon, made if it is missing. Without WEIR_DIR, root gets the system's directory.
Result<std::filesystem::path> make_runtime_directory();

/// Held for as long as a runtime owns a directory. The kernel releases the lock when the process dies.
class DirectoryLock {
 public:
  static Result<DirectoryLock> take(const std::filesystem::path& directory);
  DirectoryLock(DirectoryLock&&) = default;
  ~DirectoryLock();

 private:
  DirectoryLock(std::filesystem::path path, Descriptor file) : path_{std::move(path)}, file_{std::move(file)} {}

  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace weir
