// Which file systems a command uses, by the files that its processes have open. It asks /proc, and never a file server.
#pragma once

#include <map>
#include <weir/result.hpp>
#include <weir/units.hpp>

#include "base/mounts.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {

struct UsedFile {
  Mount mount;
  /// It was mounted after the run began, so the command may be about to unmount it.
  bool is_new_mount = false;
  /// A path by which this process reaches the file, and one for the root of its process's view.
  std::string route;
  std::string root;
  /// In that view.
  std::string path;
  int flags = 0;
  uint64_t position = 0;
};

class UsedFiles {
 public:
  explicit UsedFiles(const RunScope& scope);

  /// The governed files that this process's descendants have open now, except those in memory.
  std::vector<UsedFile> look(Instant now);
  /// A directory or file that the user has named.
  Result<UsedFile> named(const std::string& path);

 private:
  std::optional<UsedFile> describe(pid_t process, const std::string& descriptor);
  const Mount* mount_of(pid_t process, uint64_t id);

  std::vector<std::string> paths_;
  std::vector<std::string> excepted_;
  const std::map<uint64_t, Mount> first_mounts_;
  /// Ids are used again, so these are forgotten now and then.
  std::map<uint64_t, std::optional<Mount>> mounts_;
  Instant forgotten_at_{};
};

}  // namespace weir::cli
