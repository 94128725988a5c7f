// Small files, whole.
#pragma once

#include <filesystem>
#include <string>
#include <vector>
#include <weir/result.hpp>

namespace weir {

/// `own` is for a directory in which somebody else might have put a file.
enum class Whose : uint8_t { anyones, own };

/// Regular files only, of at most 1 GiB.
Result<std::string> read_whole(const std::filesystem::path& path, Whose whose = Whose::anyones);

/// A reader finds the old file or the new one, whenever the writer dies. Only this user may read it. It is not synced.
Result<> replace_whole(const std::filesystem::path& path, std::string_view bytes);

/// False with errno set.
bool write_all(int descriptor, std::string_view bytes);

/// In order. None if the directory cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& directory);

}  // namespace weir
