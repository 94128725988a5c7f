// Finds the process that has a store's image open.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/plan/plan.hpp"

namespace weir::cli {

/// The `device` of each module of a stack's document that has one.
std::vector<std::string> images_of(const Value& document);

struct ImageHolder {
  /// Zero if the process cannot be seen, or has ended.
  uint32_t pid = 0;
  std::optional<uint32_t> user{};
  std::string program{};
  /// The directories of the runtimes in that process, if it may be examined.
  std::vector<std::filesystem::path> runtimes{};
  /// It only reads the image, as `weir fsck` does.
  bool only_reads = false;

  /// Such as `process 12 ("backup") of user 1000`.
  [[nodiscard]] std::string text() const;
};

/// Nothing if no process has locked the image, or if the image cannot be opened.
std::optional<ImageHolder> find_image_holder(const std::string& image);

}  // namespace weir::cli
