// Small files, whole.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>
#include <weir/result.hpp>

namespace weir {

/// `own` is for a directory in which somebody else might have put a file.
enum class Whose : uint8_t { anyones, own };

/// Regular files only, of at most 1 GiB.
Result<std::string> read_whole(const std::filesystem::path& path, Whose whose = Whose::anyones);

/// A reader finds the old file or the new one, whenever the writer dies. Only this user may read it. It is not synced.
Result<> replace_whole(const std::filesystem::path& path, std::string_view bytes);

/// Reads to the end, or until more than `most` bytes have come. Nothing, with errno set, if it fails.
std::optional<std::string> read_all(int descriptor, size_t most = SIZE_MAX);

/// False with errno set.
bool write_all(int descriptor, std::string_view bytes);

/// In order. None if the directory cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& directory);

}  // namespace weir
