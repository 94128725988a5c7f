// The file stores that a run uses, its own and those that it has joined, as the kernel sees them.
#pragma once

#include "tools/weir/run/join.hpp"

namespace weir::cli {

class RunStores {
 public:
  /// Notes the working directory, before a mount covers it.
  RunStores();

  /// Notes the stores that a runtime has for this run, and enters its mount namespace if their mounts are there.
  void add(JoinedRuntime runtime);
  /// Call it once all have been added, and this process's mount namespace is final.
  void find_mounts();

  /// Whether a mount may have to be removed when this run ends.
  [[nodiscard]] bool has_private_mount() const { return has_private_mount_; }
  /// Whether only the interposer can find `program`, since it may be in a store that has no mount.
  [[nodiscard]] bool may_hide(const std::string& program) const;
  /// For the command's process. A working directory from before a mount is the directory beneath that mount.
  [[nodiscard]] Result<> enter_working_directory() const;

  /// Once the command has ended: waits for each private runtime that no other process needs to close its stores.
  /// The caller must be a subreaper, and have unmapped the namespaces of those runtimes.
  void leave();

 private:
  std::string working_directory_;
  std::vector<JoinedRuntime> runtimes_;
  std::vector<std::string> mounted_;
  std::vector<std::string> unmounted_;
  bool has_private_mount_ = false;
};

}  // namespace weir::cli
