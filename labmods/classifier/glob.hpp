// Glob matching without allocation or recursion. Freestanding.
#pragma once

#include <string_view>

namespace weir::labmods {

/// `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a character that stands for itself.
bool glob_matches_text(std::string_view pattern, std::string_view text);

/// The same, but only `**` matches a slash. `**/` also matches no directory at all.
bool glob_matches_path(std::string_view pattern, std::string_view path);

}  // namespace weir::labmods
