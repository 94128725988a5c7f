// The directories that runs make for their mount points. The last run that needs such a directory removes it: removing
// it earlier would also take away the mounts that other mount namespaces have on it.
#pragma once

#include <filesystem>
#include <vector>

#include "base/descriptor.hpp"

namespace weir::cli {

class MadeDirectories {
 public:
  /// Makes `path` and its parents where they are missing. False if that fails.
  bool make(const std::filesystem::path& path);
  /// Removes those that a run has made, that are empty, and that no other run needs.
  void remove();

  /// A forked process that is to call `remove` must keep these.
  [[nodiscard]] std::vector<Descriptor*> descriptors();

 private:
  /// A file says that a run has made the directory, and each run that needs the directory holds a lock on that file.
  struct Made {
    std::filesystem::path path;
    Descriptor marker;
  };

  /// Parents come first.
  std::vector<Made> made_;
};

}  // namespace weir::cli
