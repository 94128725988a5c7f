// Network file systems for a benchmark: sshfs over a slow link, and rclone's cache in front of it.
#pragma once

#include <optional>

#include "bench/support/process.hpp"

namespace weir::bench {

/// A FUSE server that stays in the foreground. Its directory is mounted while this lives.
class FuseMount {
 public:
  FuseMount(std::string directory, const Words& server);
  FuseMount(const FuseMount&) = delete;
  ~FuseMount();

  [[nodiscard]] const std::string& path() const { return directory_; }

 private:
  std::string directory_;
  std::optional<Process> server_;
};

/// The scratch folder `served`, mounted at `share` by sshfs. Each request takes 1 ms to reach sftp-server, and any
/// number may be on their way. A new one has nothing in the kernel's caches.
class Share : public FuseMount {
 public:
  explicit Share(const Scratch& scratch);

  /// Since it was mounted.
  [[nodiscard]] double requests() const;

 private:
  std::string count_file_;
};

}  // namespace weir::bench
