// Which images have existed, so that no new, empty one is made in the place of one that is only out of reach.
// Each record is a small file that outlasts a reboot: the format's version, the image's path, and its mount point.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <weir/result.hpp>

namespace weir {

/// One stack's view of the records. From any thread.
class KnownImages {
 public:
  /// The stack has run before, so all its images exist. This holds until `has_started`.
  void expect_all() { expects_all_ = true; }
  /// The stack comes from this file of the daemon's configuration folder.
  void set_stack_file(std::filesystem::path file) { stack_file_ = std::move(file); }
  /// From now on an operator asks for each new image.
  void has_started();

  [[nodiscard]] Result<> check_may_create(const std::string& image);
  void note(const std::string& image);

 private:
  /// Where it is noted that the stack's file has had `image`, in order of preference.
  [[nodiscard]] std::vector<std::filesystem::path> records_of_stack_file(const std::string& image) const;

  std::mutex mutex_;
  bool expects_all_ = false;
  std::filesystem::path stack_file_;
  std::set<std::string> opened_;
};

}  // namespace weir
