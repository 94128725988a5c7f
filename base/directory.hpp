// The runtime's directory: finding it, making it, and keeping a second runtime out of it.
#pragma once

#include <filesystem>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir {

inline constexpr const char* socket_name = "weir.sock";
inline constexpr const char* system_directory = "/run/weir";

/// Where clients look for the daemon, as an absolute path that need not exist: WEIR_DIR, or /run/weir where a system
/// daemon runs, or else the user's own. It fails if the user's own is there and someone else could have written it.
Result<std::filesystem::path> find_runtime_directory();

/// Where a new daemon belongs, made if it is missing. Without WEIR_DIR, root's daemon is the system's.
Result<std::filesystem::path> make_runtime_directory();

/// Held for as long as a runtime owns a directory. The kernel lets go of it when the process dies.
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
