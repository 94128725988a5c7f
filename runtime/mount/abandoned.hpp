#pragma once

#include <filesystem>
#include <string_view>

namespace weir {

/// Removes this user's directories `prefix`* whose runtimes were killed and whose programs have ended.
void remove_abandoned_runtimes(const std::filesystem::path& parent, std::string_view prefix);

}  // namespace weir
