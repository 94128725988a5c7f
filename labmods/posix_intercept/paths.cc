#include "paths.hpp"

#include <cerrno>
#include <weir/hash.hpp>

#include "files.hpp"
#include "guest/shared/machine_clock.hpp"
#include "pointers.hpp"
#include "process.hpp"
#include "store_door.hpp"

namespace weir::intercept {
namespace {

/// 17 ms.
constexpr unsigned slice_bits = 24;
/// 64 slices, or a second.
constexpr unsigned trust_bits = 6;

/// Hashes of directories that are no links, each mixed with the period of time in which that was seen.
/// Each hash has two places, so that two directories which are used in turn do not evict each other.
constinit std::array<std::array<std::atomic<uint64_t>, 2>, 512> known_directories{};
constinit std::atomic<uint64_t> distrust_count{0};

bool is_known_directory(uint64_t hash) {
  const auto& [newer, older] = known_directories[hash % known_directories.size()];
  return newer.load(std::memory_order_relaxed) == hash || older.load(std::memory_order_relaxed) == hash;
}

void note_directory(uint64_t hash) {
  auto& [newer, older] = known_directories[hash % known_directories.size()];
  older.store(newer.exchange(hash, std::memory_order_relaxed), std::memory_order_relaxed);
}

/// Does what realpath does, but goes on by the names alone from a component that is missing.
class Resolver {
 public:
  Resolver(Follow follow, guest::PathText& resolved) : follow_{follow}, resolved_{resolved} {}

  bool run(int directory, std::string_view path) {
    if (!path.starts_with('/') && !start_at(directory)) {
      resolved_.resize(0);
      return false;
    }
    if (resolved_.size() == 1) resolved_.resize(0);
    hash_ = resolved_.size() == 0 ? period() : mix(period(), resolved_.view());

    // Most paths are a plain name in a directory that needed no resolving a moment ago. Hashing it whole is quicker.
    const std::string_view last_name = guest::base_name(path);
    const bool has_plain_name = follow_ == Follow::directories && !std::string_view{".."}.starts_with(last_name);
    const uint64_t whole_hash = mix(~hash_, std::string_view{path.data(), path.size() - last_name.size()});
    const std::string_view separator = path.starts_with('/') ? "" : "/";
    if (has_plain_name && is_known_directory(whole_hash)) {
      resolved_ << separator << path;
      return false;
    }
    const size_t plain_size = resolved_.size() + separator.size() + path.size();
    for (rest_ = path; !rest_.empty();) {
      const size_t length = std::min(rest_.find('/'), rest_.size());
      const std::string_view name{rest_.data(), length};
      rest_ = guest::tail_of(rest_, length + 1);
      step(name);
    }
    // With no link on the way, each `.`, `..` or doubled slash makes it shorter.
    if (has_plain_name && looks_for_links_ && link_count_ == 0 && resolved_.size() == plain_size) {
      note_directory(whole_hash);
    }
    if (resolved_.size() == 0) resolved_ << '/';
    return link_count_ > 0;
  }

 private:
  /// Each check of a directory may be a request to its server, so a limited program must not repeat it at every call.
  /// If a link is missed, a metadata call is only charged to another path, unless the link leads into a store.
  [[nodiscard]] uint64_t period() const { return store::is_open() ? slice_ : slice_ >> trust_bits; }

  bool start_at(int directory) {
    if (directory == AT_FDCWD) return append_working_directory(resolved_, slice_);
    resolved_ << FileLookup{directory}.path();
    return resolved_.size() > 0;
  }

  void step(std::string_view name) {
    if (name.empty() || name == ".") return;
    hash_ = mix(hash_, name);
    if (name == "..") return resolved_.resize(resolved_.size() == 0 ? 0 : resolved_.view().rfind('/'));
    const size_t parent_size = resolved_.size();
    resolved_ << '/' << name;
    const bool is_last = rest_.empty();
    if (!looks_for_links_ || (is_last && follow_ == Follow::directories)) return;

    if (!is_last && follow_ != Follow::all_afresh && is_known_directory(hash_)) return;
    // The links in /proc are not paths, and a store follows its own.
    looks_for_links_ =
        resolved_.view() != "/proc" && link_count_ < guest::most_links && store::mount_of(resolved_.view()).empty();
    if (!looks_for_links_) return;
    const long error = follow_link(parent_size);
    if (error == -EINVAL && !is_last) note_directory(hash_);
    looks_for_links_ = error == 0 || error == -EINVAL;
  }

  /// Puts the link's target before the rest, which it keeps at the end of the buffer.
  long follow_link(size_t parent_size) {
    if (rest_.size() + 2 > pending_.size()) return -ENAMETOOLONG;
    const size_t room = pending_.size() - rest_.size() - 1;
    const long length = bare_readlink(resolved_.c_str(), pending_.data(), room);
    if (length <= 0) return length < 0 ? length : -ENOENT;
    char* const start = pending_.data() + room - length;
    std::memmove(pending_.data() + room + 1, rest_.data(), rest_.size());
    std::memmove(start, pending_.data(), static_cast<size_t>(length));
    pending_[room] = '/';
    rest_ = {start, pending_.data() + pending_.size()};
    resolved_.resize(*start == '/' ? 0 : parent_size);
    hash_ = mix(period(), resolved_.view());
    ++link_count_;
    return 0;
  }

  Follow follow_;
  guest::PathText& resolved_;
  bool looks_for_links_ = !is_confined();
  int link_count_ = 0;
  uint64_t slice_ = current_slice();
  uint64_t hash_ = 0;
  std::string_view rest_;
  std::array<char, 4096> pending_;
};

}  // namespace

uint64_t current_slice() {
  const auto now = static_cast<uint64_t>(coarse_time().count());
  return (now >> slice_bits) + (distrust_count.load(std::memory_order_relaxed) << 40U);
}

[[gnu::noinline]] bool resolve_path(int directory, const char* path, Follow follow, guest::PathText& resolved) {
  resolved.resize(0);
  return is_readable_text(path) && *path != '\0' && Resolver{follow, resolved}.run(directory, path);
}

[[gnu::noinline]] bool is_in_store(int directory, const char* path) {
  if (!store::is_open()) return false;
  guest::PathText resolved;
  resolve_path(directory, path, Follow::all, resolved);
  return !store::mount_of(resolved.view()).empty();
}

void distrust_known_directories() { distrust_count.fetch_add(1, std::memory_order_relaxed); }

}  // namespace weir::intercept
