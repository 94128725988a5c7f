#include "base/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/descriptor.hpp"
#include "base/messages.hpp"

namespace weir {

Result<std::string> read_whole(const std::filesystem::path& path, FileOwner owner) {
  const std::string action = fmt::format("cannot read {}", in_quotes(path.native()));
  const int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | (owner == FileOwner::this_user ? O_NOFOLLOW : 0);
  const Descriptor file{::open(path.c_str(), flags)};
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return system_failure(action);
  if (!S_ISREG(status.st_mode) || status.st_size > (1L << 30U)) return fail("{}: it is no file of up to 1 GiB", action);
  if (owner == FileOwner::this_user && status.st_uid != ::geteuid())
    return fail(Fault::denied, "{}: it is another user's", action);
  if (std::optional<std::string> bytes = read_all(file.get())) return std::move(*bytes);
  return system_failure(action);
}

std::optional<std::string> read_all(int descriptor, size_t most) {
  std::string bytes;
  for (std::array<char, 65536> block;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor, block.data(), block.size()));
    if (count < 0) return std::nullopt;
    if (count == 0 || bytes.append(block.data(), static_cast<size_t>(count)).size() > most) return bytes;
  }
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor, bytes.data(), bytes.size()));
    if (count < 0) return false;
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

Result<> replace_whole(const std::filesystem::path& path, std::string_view bytes) {
  const std::string draft = path.native() + ".new";
  ::unlink(draft.c_str());
  const Descriptor file{::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  // Tries an exchange first, because ext4 flushes a file that is renamed over another.
  const bool is_done = file && write_all(file.get(), bytes) &&
                       (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) == 0 ||
                        ::rename(draft.c_str(), path.c_str()) == 0);
  Result<> result = is_done ? Result<>{} : system_failure("cannot write {}", in_quotes(path.native()));
  ::unlink(draft.c_str());
  return result;
}

std::vector<std::string> names_in(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{directory, error}, end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace weir
