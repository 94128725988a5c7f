#include "guest/door/copies.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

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
  if (has_identity && is_newer_than_its_directory(copy.source, status)) return true;
  return (has_identity || !copy.is_changed_here) && continues(copy, source);
}

}  // namespace

uint64_t tag_at(int directory, const char* path) {
  struct stat status {};
  return system_call(SYS_newfstatat, directory, path, &status, AT_EMPTY_PATH) == 0 ? tag_of_copy(status) : 0;
}

ScopedDescriptor open_source(const CopyInUse& copy, int flags) {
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

}  // namespace weir::guest
