#include "cached_calls.hpp"

#include <unistd.h>

#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"

namespace weir::intercept::store {
namespace {

using files::CachedFile;
using guest::MappedCache;

/// Longer chains and texts are left to the store, so that a lookup needs little of the thread's stack.
constexpr int most_nested_links = 4;
constexpr size_t longest_link = 255;

/// The rules of the module `permissions`.
bool may_access(const MappedCache& cache, const files::Status& file, uint32_t wanted) {
  if (!cache.header().checks_modes) return true;
  const Caller& caller = process_caller;
  if (caller.user == 0) return (wanted & X_OK) == 0 || S_ISDIR(file.mode) || (file.mode & 0111U) != 0;
  const bool is_in_group = caller.group == file.group || std::ranges::count(caller.other_groups, file.group) > 0;
  const unsigned shift = caller.user == file.user ? 6 : (is_in_group ? 3 : 0);
  return (file.mode >> shift & wanted) == wanted;
}

class Lookup {
 public:
  enum class Outcome : uint8_t { found, missing, unknown };

  explicit Lookup(const MappedCache& cache) : cache_{cache} {}

  bool go_to(uint64_t node) { return static_cast<bool>(entry = cache_.read(files::key_of_file(node), file)); }

  /// From the present file.
  Outcome walk(std::string_view path, bool follows, int depth = 0) {
    for (;;) {
      const bool has_slash = path.starts_with('/');
      while (path.starts_with('/')) path.remove_prefix(1);
      if (path.empty()) return has_slash && !S_ISDIR(file.status.mode) ? Outcome::unknown : Outcome::found;
      if (!S_ISDIR(file.status.mode) || !may_access(cache_, file.status, X_OK)) return Outcome::unknown;
      const std::string_view name = guest::head_of(path, path.find('/'));
      path.remove_prefix(name.size());
      directory = file.status.node;
      is_directory_watched = file.is_watched;
      uint64_t child = name == ".." ? file.parent : directory;
      if (name == ".." && directory == files::root) return Outcome::unknown;
      if (name != "." && name != ".." && !cache_.read(files::key_of_name(directory, name), child))
        return Outcome::unknown;
      if (child == 0) return Outcome::missing;
      if (!go_to(child)) return Outcome::unknown;
      if (!S_ISLNK(file.status.mode) || (!follows && path.empty())) continue;
      if (const Outcome outcome = follow_link(depth); outcome != Outcome::found) return outcome;
    }
  }

  /// Copies as much as fits of the present link's text. Returns the whole size.
  [[nodiscard]] std::optional<size_t> read_link(std::span<std::byte> room) const {
    const std::span text = entry.value.subspan(sizeof file);
    std::copy_n(text.data(), std::min(text.size(), room.size()), room.data());
    return cache_.is_current(entry) ? std::optional{text.size()} : std::nullopt;
  }

  CachedFile file;
  SharedCache::Entry entry;
  /// The directory in which the last name was looked up, or 0.
  uint64_t directory = 0;
  bool is_directory_watched = false;
  bool has_links = false;

 private:
  [[gnu::noinline]] Outcome follow_link(int depth) {
    std::array<char, longest_link> text;
    const size_t size = read_link(std::as_writable_bytes(std::span{text})).value_or(0);
    has_links = true;
    if (size == 0 || size > text.size() || text[0] == '/' || depth == most_nested_links || !go_to(directory))
      return Outcome::unknown;
    return walk({text.data(), size}, true, depth + 1);
  }

  const MappedCache& cache_;
};

std::optional<int64_t> open_found(const MappedCache& cache, const Lookup& lookup, FileCall& file_call,
                                  OpenFile& opened) {
  const CachedFile& file = lookup.file;
  const bool is_plain = S_ISDIR(file.status.mode) || (S_ISREG(file.status.mode) && (opened.flags & O_DIRECTORY) == 0);
  // Closing a file ends the process's locks on it, which the kernel must then be told.
  const bool needs_kernel = file.is_watched || lookup.is_directory_watched || file.is_written_in_kernel ||
                            (file.is_open_in_kernel && has_locked);
  if (!is_plain || needs_kernel || file.status.links == 0 || !may_access(cache, file.status, R_OK)) return std::nullopt;
  // See CallerTable::holds.
  std::atomic_ref{opened.node}.store(file.status.node, std::memory_order_relaxed);
  CallerTable::fence();
  if (!cache.is_current(lookup.entry)) {
    opened.node = 0;
    return std::nullopt;
  }
  opened.directory = lookup.directory;
  file_call.room[0] = lookup.has_links ? files::opened_through_link : std::byte{};
  return opened.handle;
}

std::optional<int64_t> answer(const MappedCache& cache, const Lookup& lookup, FileCall& file_call, OpenFile* opened) {
  const files::Status& status = file_call.call.status = lookup.file.status;
  if (opened != nullptr) return open_found(cache, lookup, file_call, *opened);
  if (file_call.op == Op::stat) return 0;
  if (file_call.op == Op::access)
    return file_call.call.mode <= 7 && may_access(cache, status, file_call.call.mode) ? std::optional{0} : std::nullopt;
  if (!S_ISLNK(status.mode)) return -EINVAL;
  const std::span room = file_call.room.first(std::min<size_t>(file_call.room.size(), status.size));
  return is_writable(room.data(), room.size()) ? lookup.read_link(room) : std::nullopt;
}

}  // namespace

std::optional<int64_t> call_on_cache(Store& store, uint64_t node, std::string_view path, FileCall& file_call,
                                     OpenFile* opened) {
  const Op op = file_call.op;
  const bool only_reads =
      opened != nullptr
          ? (file_call.call.option & (O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_TMPFILE) & ~O_DIRECTORY) == 0
          : (op == Op::stat || op == Op::access || op == Op::readlink) && file_call.flags == 0;
  const MappedCache* cache = only_reads && node != 0 ? cache_of(store) : nullptr;
  if (cache == nullptr) return std::nullopt;
  Lookup lookup{*cache};
  if (!lookup.go_to(node)) return std::nullopt;
  const Lookup::Outcome outcome = lookup.walk(path, (file_call.at_flags & AT_SYMLINK_NOFOLLOW) == 0);
  if (outcome == Lookup::Outcome::unknown) return std::nullopt;
  const std::optional<int64_t> result =
      outcome == Lookup::Outcome::missing ? -ENOENT : answer(*cache, lookup, file_call, opened);
  if (!result) return result;
  file_call.store = store.path;
  cache->count_metadata();
  return result;
}

std::optional<size_t> read_from_cache(Store& store, uint64_t node, std::span<const iovec> parts, uint64_t offset) {
  const MappedCache* cache = cache_of(store);
  CachedFile file;
  const SharedCache::Entry entry =
      cache != nullptr ? cache->read(files::key_of_file(node), file) : SharedCache::Entry{};
  if (!entry || !S_ISREG(file.status.mode) || file.is_written_in_kernel || offset > files::largest_file)
    return std::nullopt;
  const uint64_t block_size = file.status.block_size;
  const uint64_t end = std::max(file.status.size, offset);
  uint64_t at = offset;
  for (const iovec& part : parts) {
    std::span room{static_cast<std::byte*>(part.iov_base), std::min<uint64_t>(part.iov_len, end - at)};
    if (part.iov_len > SSIZE_MAX || !is_writable(room.data(), room.size())) return std::nullopt;
    while (!room.empty()) {
      const uint64_t skipped = at & (block_size - 1);
      const size_t size = std::min<uint64_t>(room.size(), block_size - skipped);
      const SharedCache::Entry block =
          cache->find(files::key_of_block(file.contents, at >> std::countr_zero(block_size)));
      if (!block) return std::nullopt;
      files::copy_from_block(block.value, skipped, room.first(size));
      if (!cache->is_current(block)) return std::nullopt;
      room = room.subspan(size);
      at += size;
    }
  }
  if (!cache->is_current(entry)) return std::nullopt;
  cache->count_read(at - offset);
  return at - offset;
}

std::optional<size_t> list_from_cache(Store& store, uint64_t node, FunctionRef<std::byte*(size_t)> room) {
  const MappedCache* cache = node != 0 ? cache_of(store) : nullptr;
  CachedFile directory;
  if (cache == nullptr || !cache->read(files::key_of_file(node), directory) ||
      !may_access(*cache, directory.status, X_OK))
    return std::nullopt;
  const SharedCache::Entry listing = cache->find(files::key_of_listing(node));
  std::byte* copy = listing ? room(listing.value.size()) : nullptr;
  if (copy == nullptr) return std::nullopt;
  std::memcpy(copy, listing.value.data(), listing.value.size());
  if (!cache->is_current(listing)) return std::nullopt;
  cache->count_metadata();
  return listing.value.size();
}

}  // namespace weir::intercept::store
