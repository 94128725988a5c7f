#include "guest/door/copies.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <weir/copy_source.hpp>

#include "guest/door/off_stack.hpp"
#include "guest/inline/blocking.hpp"

namespace weir::guest {
namespace {

/// Whether the source begins and ends as the copy does, as after an append.
bool continues(const CopyInUse& copy, int source) {
  constexpr off_t sample_size = 512;
  for (const off_t offset : {off_t{0}, std::max<off_t>(copy.status.st_size - sample_size, 0)}) {
    std::array<char, sample_size> ours{};
    std::array<char, sample_size> theirs{};
    const long size = system_call(SYS_pread64, copy.descriptor, ours.data(), ours.size(), offset);
    if (size < 0 || system_call(SYS_pread64, source, theirs.data(), size, offset) != size || ours != theirs)
      return false;
  }
  return true;
}

/// A rename into a directory sets its mtime, and a write to one of its files does not.
bool is_newer_than_its_directory(const char* path, const struct stat& file) {
  FixedText<1024> parent;
  parent << path;
  parent.resize(std::max<size_t>(parent.view().rfind('/'), 1));
  struct stat directory {};
  return system_call(SYS_newfstatat, AT_FDCWD, parent.c_str(), &directory, 0) == 0 &&
         file.st_mtime > directory.st_mtime;
}

/// sshfs and its like go by names: a file that another machine has replaced keeps its inode number, and one that the
/// kernel has forgotten gets a new one.
bool is_source_of(const CopyInUse& copy, int source, const struct stat& status) {
  struct Own final : BareKernel<> {
  } kernel;
  const bool has_identity = identity_of_source(kernel, source, status) == copy.status.st_mtim.tv_nsec;
  if (copy.is_damaged || (has_identity && copy.is_changed_here)) return true;
  if (struct statfs mount{}; system_call(SYS_fstatfs, source, &mount) != 0 || mount.f_type != FUSE_SUPER_MAGIC)
    return has_identity;
  if (S_ISDIR(status.st_mode)) return has_identity || !copy.is_changed_here;
  const bool is_written_in_place = is_newer_than_its_directory(copy.source, status);
  if (has_identity && is_written_in_place) return true;
  if (copy.descriptor < 0)
    return !copy.is_changed_here && status.st_size == copy.status.st_size && status.st_mtime == copy.status.st_mtime;
  return (has_identity || !copy.is_changed_here || is_written_in_place) && continues(copy, source);
}

ScopedDescriptor open_by_name(const CopyInUse& copy, int flags) {
  // The name may be a FIFO's by now.
  ScopedDescriptor source{
      uninterrupted(SYS_openat, AT_FDCWD, copy.source, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)};
  const int error = source.error();
  if (error == ENOENT || error == ENOTDIR || error == ELOOP || error == EACCES) return ScopedDescriptor{-ESTALE};
  if (!source) return source;
  struct stat status {};
  if (const long result = system_call(SYS_newfstatat, source.get(), "", &status, AT_EMPTY_PATH); result != 0)
    return ScopedDescriptor{result};
  const bool is_of_its_kind = (flags & O_DIRECTORY) != 0 || S_ISREG(status.st_mode);
  if (!is_of_its_kind || !is_source_of(copy, source.get(), status)) return ScopedDescriptor{-ESTALE};
  system_call(SYS_fcntl, source.get(), F_SETFL, flags);
  return source;
}

std::optional<SourceStatus> source_status_of(int copy) {
  SourceStatus status{};
  const bool has_one = system_call(SYS_fgetxattr, copy, SourceStatus::name, &status, sizeof status) == sizeof status;
  return has_one ? std::optional{status} : std::nullopt;
}

/// Looks for a source under the names that other processes may have given it. A rename that was noted may have failed,
/// or may have been another file's, so only the file's identity decides.
class RenameSearch {
 public:
  RenameSearch(const CopyInUse& copy, int flags) : copy_{copy}, flags_{flags} {}

  ScopedDescriptor run() {
    PathText& folder = names_.back();
    if (copy_.descriptor < 0 || !read_link((names_[0] << "/proc/self/fd/" << long{copy_.descriptor}).c_str(), folder))
      return ScopedDescriptor{-ESTALE};
    folder.resize(std::min(folder.view().find(copies_folder), folder.size()));
    const ScopedDescriptor file = open_scoped((folder << renames_file).c_str(), O_RDONLY);
    std::byte* pages = file ? allocate_pages(largest_renames_file) : nullptr;
    if (pages == nullptr) return ScopedDescriptor{-ESTALE};
    const long size = system_call(SYS_read, file.get(), pages, largest_renames_file);
    const long source =
        follow(copy_.source, {reinterpret_cast<char*>(pages), static_cast<size_t>(std::max(size, 0L))}, 0);
    unmap_memory(pages, largest_renames_file);
    return ScopedDescriptor{source};
  }

 private:
  /// Takes the last path off `text`.
  static std::string_view take_last(std::string_view& text) {
    text.remove_suffix(text.empty() ? 0 : 1);
    const std::string_view path = tail_of(text, text.rfind('\0') + 1);
    text.remove_suffix(path.size());
    return path;
  }

  /// Newest first. Returns a descriptor, or -ESTALE.
  long follow(std::string_view path, std::string_view renames, size_t depth) {
    for (std::string_view earlier = renames; !earlier.empty() && depth < names_.size() && tries_left_ > 0;) {
      const std::string_view later = tail_of(renames, earlier.size());
      const std::string_view to = take_last(earlier);
      const std::string_view from = take_last(earlier);
      if (from.empty() || !is_within(path, from)) continue;
      --tries_left_;
      PathText& name = names_[depth];
      name.resize(0);
      name << to << tail_of(path, from.size());
      if (ScopedDescriptor source = open_by_name({name.c_str(), copy_.status, copy_.descriptor, true}, flags_))
        return source.release();
      if (const long source = follow(name.view(), later, depth + 1); source >= 0) return source;
    }
    return -ESTALE;
  }

  const CopyInUse& copy_;
  int flags_;
  /// Each is a request to the source.
  int tries_left_ = 64;
  std::array<PathText, 6> names_;
};

}  // namespace

uint64_t tag_at(int directory, const char* path) {
  struct stat status {};
  return system_call(SYS_newfstatat, directory, path, &status, AT_EMPTY_PATH) == 0 ? tag_of_copy(status) : 0;
}

bool are_on_different_devices(const char* path, const char* other) {
  struct stat first {};
  struct stat second {};
  return status_at(AT_FDCWD, path, first, Freshness::cached) && status_at(AT_FDCWD, other, second, Freshness::cached) &&
         first.st_dev != second.st_dev;
}

void each_sent_descriptor(msghdr message, FunctionRef<void(int)> visit) {
  const auto* end = static_cast<const unsigned char*>(message.msg_control) + message.msg_controllen;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr; part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    const unsigned char* at = CMSG_DATA(part);
    for (size_t size = CMSG_LEN(sizeof(int)); size <= part->cmsg_len && at + sizeof(int) <= end; size += sizeof(int)) {
      int descriptor = 0;
      std::memcpy(&descriptor, std::exchange(at, at + sizeof(int)), sizeof descriptor);
      visit(descriptor);
    }
  }
}

ScopedDescriptor open_source(CopyInUse copy, int flags) {
  // Cutting or writing a file sets both of its times, and a copy's mtime is otherwise made up.
  const std::optional<SourceStatus> noted = source_status_of(copy.descriptor);
  copy.is_damaged = copy.is_damaged || (noted && noted->size != static_cast<uint64_t>(copy.status.st_size)) ||
                    std::memcmp(&copy.status.st_mtim, &copy.status.st_ctim, sizeof(timespec)) == 0;
  if (ScopedDescriptor source = open_by_name(copy, flags); source || source.error() != ESTALE) return source;
  const OffStack<RenameSearch> search{copy, flags};
  return search ? search->run() : ScopedDescriptor{-ENOMEM};
}

bool find_status_of_lost_source(int copy, struct stat& status) {
  const std::optional<SourceStatus> source = source_status_of(copy);
  if (!source || system_call(SYS_newfstatat, copy, "", &status, AT_EMPTY_PATH) != 0) return false;
  status.st_dev = source->device;
  status.st_ino = source->inode;
  status.st_mtim = source->modified;
  status.st_mode = source->mode;
  status.st_uid = source->user;
  status.st_gid = source->group;
  status.st_blksize = source->block_size;
  status.st_nlink = 0;
  return true;
}

}  // namespace weir::guest
