#include "runtime/mount/runtime.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/directory.hpp"
#include "base/files.hpp"
#include "guest/shared/layout.hpp"

namespace weir {

namespace fs = std::filesystem;

void remove_abandoned_runtimes(const fs::path& parent, std::string_view prefix) {
  for (const std::string& name : names_in(parent)) {
    const fs::path path = parent / name;
    struct stat status {};
    if (!name.starts_with(prefix) || ::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != ::geteuid()) {
      continue;
    }
    // A runtime takes its lock before it makes its namespace, so a runtime that is just starting is never removed.
    const Descriptor names{::open((path / namespace_file).c_str(), O_RDONLY | O_CLOEXEC)};
    if (!names) continue;
    const Result<DirectoryLock> lock = DirectoryLock::take(path);
    std::error_code ignored;
    if (lock && ::flock(names.get(), LOCK_EX | LOCK_NB) == 0) fs::remove_all(path, ignored);
  }
}

}  // namespace weir
