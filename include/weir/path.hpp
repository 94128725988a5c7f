// Paths as requests have them: absolute, with no slash at the end but the root's. Freestanding.
#pragma once

#include <string_view>

namespace weir {

/// Compares by component: /data2 is not within /data. A directory is within itself.
constexpr bool is_within(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || directory.size() == 1 || path[directory.size()] == '/');
}

}  // namespace weir
