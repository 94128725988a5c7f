// Which images have existed, so that no new, empty one is made in the place of one that is only out of reach.
// Each record is a small file that outlasts a reboot: JSON, with the format's version.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <weir/result.hpp>
#include <weir/value.hpp>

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

  [[nodiscard]] Result<> check(const std::string& image, bool is_missing);
  void note(const std::string& image);

 private:
  std::mutex mutex_;
  bool expects_all_ = false;
  std::filesystem::path stack_file_;
  std::set<std::string> opened_;
};

/// Keeps the document of a store in the configuration folder, so that its path is known when its file cannot be read.
/// A null value removes the record.
void note_configured_store(const std::filesystem::path& stack_file, const Value& document);
/// A null value if there is no record.
Value last_configured_store(const std::filesystem::path& stack_file);

}  // namespace weir
