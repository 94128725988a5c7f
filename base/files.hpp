// Reads and writes small files in one piece.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>
#include <weir/result.hpp>

namespace weir {

/// `this_user` refuses links and other users' files, for a directory in which somebody else might have put a file.
enum class FileOwner : uint8_t { anyone, this_user };

/// Regular files only, of at most 1 GiB.
Result<std::string> read_whole(const std::filesystem::path& path, FileOwner owner = FileOwner::anyone);

/// Atomic: a reader finds the old file or the new one, even if the writer dies. The mode is 0600. It does not sync.
Result<> replace_whole(const std::filesystem::path& path, std::string_view bytes);

/// Reads to the end, or until more than `most` bytes have come. Nothing, with errno set, if it fails.
std::optional<std::string> read_all(int descriptor, size_t most = SIZE_MAX);

/// False with errno set.
bool write_all(int descriptor, std::string_view bytes);

/// Sorted. Empty if the directory cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& directory);

}  // namespace weir
