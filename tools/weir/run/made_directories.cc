#include "tools/weir/run/made_directories.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <weir/hash.hpp>

#include "base/messages.hpp"
#include "guest/arch/system_call.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/run/named_lock.hpp"

namespace weir::cli {
namespace {

std::filesystem::path marker_of(const std::filesystem::path& directory) {
  return private_directories_parent() / fmt::format("weir-made-{}-{:x}", ::geteuid(), mix(0, directory.native()));
}

NamedLocks lock_markers() { return {"directories", {"a mount point"}, brief_lock_timeout}; }

}  // namespace

// Directories are made and removed by bare system calls, since an enclosing run may have a store at the same path.
bool MadeDirectories::make(const std::filesystem::path& path) {
  const NamedLocks lock = lock_markers();
  std::filesystem::path directory = "/";
  for (const std::filesystem::path& name : path.relative_path()) {
    directory /= name;
    const long result = system_call(SYS_mkdirat, AT_FDCWD, directory.c_str(), 0777);
    if (result != 0 && result != -EEXIST && directory == path) return false;
    if (std::ranges::count(made_, directory, &Made::path) > 0) continue;
    const int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | (result == 0 ? O_CREAT : 0);
    Descriptor marker{::open(marker_of(directory).c_str(), flags, 0600)};
    struct stat status {};
    const bool is_marked = marker && ::fstat(marker.get(), &status) == 0 && status.st_uid == ::geteuid() &&
                           ::flock(marker.get(), LOCK_SH | LOCK_NB) == 0;
    if (is_marked || result == 0) made_.push_back({directory, is_marked ? std::move(marker) : Descriptor{}});
  }
  return true;
}

void MadeDirectories::remove() {
  if (made_.empty()) return;
  const NamedLocks lock = lock_markers();
  for (; !made_.empty(); made_.pop_back()) {
    const auto& [path, marker] = made_.back();
    if (marker && ::flock(marker.get(), LOCK_EX | LOCK_NB) != 0) continue;
    system_call(SYS_unlinkat, AT_FDCWD, path.c_str(), AT_REMOVEDIR);
    if (marker) ::unlink(marker_of(path).c_str());
  }
}

std::vector<Descriptor*> MadeDirectories::descriptors() {
  std::vector<Descriptor*> all;
  for (Made& each : made_) all.push_back(&each.marker);
  return all;
}

}  // namespace weir::cli
