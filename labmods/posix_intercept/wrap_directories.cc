// Directory streams, and the C library's own walks, which reach the kernel past every other wrapper.
#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>

#include <cstdlib>

#include "copies.hpp"
#include "exact.hpp"
#include "files.hpp"
#include "metadata.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

/// glibc's DIR, with its buffer of entries.
struct Stream : StreamHead {
  off_t position;
  int error;
  alignas(16) std::byte entries;
};

Stream& head_of(DIR* stream) { return *reinterpret_cast<Stream*>(stream); }

/// Gives `stream`, which may be null, a buffer that holds all of the cached listing that `file` is open on. The C
/// library then reads that as it would any batch, and no later change can make it skip an entry. On failure it returns
/// null, and leaves `stream` as it was.
DIR* with_listing(DIR* stream, int file) {
  constexpr size_t usual_capacity = 32768;
  const long size = system_call(SYS_lseek, file, 0, SEEK_END);
  const size_t capacity = std::max<size_t>(size, usual_capacity);
  auto* filled = static_cast<Stream*>(size > 0 ? std::malloc(sizeof(Stream) + capacity) : nullptr);
  if (filled == nullptr) return nullptr;
  if (system_call(SYS_pread64, file, &filled->entries, size, 0) != size) {
    std::free(filled);
    return nullptr;
  }
  static_cast<StreamHead&>(*filled) = {stream != nullptr ? head_of(stream).descriptor : file, 0, capacity,
                                       static_cast<size_t>(size), 0};
  filled->position = 0;
  filled->error = 0;
  std::free(stream);
  return reinterpret_cast<DIR*>(filled);
}

DIR* open_listing(const char* path) {
  guest::ScopedDescriptor file = guest::open_scoped(path, O_RDONLY);
  DIR* stream = file ? with_listing(nullptr, file.get()) : nullptr;
  if (stream != nullptr) file.release();
  return stream;
}

void mark_as_listed(DIR* stream) {
  if (File* file = writable_entry(head_of(stream).descriptor)) file->is_listed = true;
}

bool may_list_from_cache() { return needs(Needs::copies) && !store::is_open() && !is_in_vfork_child(); }

/// At the end of the buffer. False if the directory itself must be read, as after a rewind or a seek.
bool has_listed_all(Stream& head) {
  File* file = file_entry(head.descriptor);
  if (file == nullptr || !file->is_listed) return false;
  if (head.size > 0) return true;
  file->is_listed = false;
  // A directory that has been removed is empty.
  if (move_to_source(head.descriptor) == ESTALE) return file->is_listed = true;
  if (head.position != 0) {
    // A directory's first read must be from its start, or sshfs aborts.
    system_call(SYS_lseek, head.descriptor, 0, SEEK_SET);
    system_call(SYS_getdents64, head.descriptor, &head.entries, head.capacity);
  }
  system_call(SYS_lseek, head.descriptor, head.position, SEEK_SET);
  return false;
}

/// What reaches the file system is a batch of entries at a time, so that is what is governed. `read` takes the next
/// entry, and returns an errno or 0; so does this.
int read_entry(DIR* stream, FunctionRef<int()> read) {
  Stream& head = head_of(stream);
  if (head.offset < head.size || !is_governing()) return read();
  if (has_listed_all(head)) return 0;
  Target target = opened(head.descriptor);
  if (store::mount_of(head.descriptor).empty()) target.into(AnswerForm::entries, &head.entries, head.capacity);
  const int saved_errno = errno;
  bool has_read = false;
  const long size = govern_call(Op::readdir, target, [&] {
    has_read = true;
    errno = read();
    return errno == 0 ? 0L : -1L;
  });
  const int error = std::exchange(errno, saved_errno);
  if (size <= 0 || has_read) return size < 0 ? error : 0;
  // A module has filled the buffer.
  head.size = static_cast<size_t>(size);
  head.offset = 0;
  return read();
}

/// `list` makes the call, and takes its path from `path`.
int govern_listing(int at, const char*& path, FunctionRef<long()> list) {
  charge(Op::open, named(at, path).with(O_RDONLY | O_DIRECTORY));
  return static_cast<int>(govern_call(Op::readdir, named(at, path), list));
}

/// For an entry that the C library's own walk has found. Returns the errno with which the walk must end, or 0. A walk
/// that was not redirected at its start cannot be later.
int charge_entry(const char* path, bool is_directory, bool is_redirected) {
  const Target target{AT_FDCWD, path, is_redirected ? &path : nullptr};
  const int error = charge(Op::stat, Target{target}.itself());
  if (error == EOPNOTSUPP && needs(Needs::redirects)) return error;
  if (!is_directory) return 0;
  charge(Op::open, Target{target}.with(O_RDONLY | O_DIRECTORY));
  charge(Op::readdir, target);
  return 0;
}

using Visit = int (*)(const char* path, const struct stat* status, int type, FTW* place);

/// The innermost walk of this thread. ftw's callback takes one argument fewer, and ignores the last.
struct Walk {
  Visit visit;
  bool changes_directory;
  /// If the walk is redirected: where the program has asked it to start, and the length of where it does.
  const char* named = nullptr;
  size_t actual_size = 0;
};
constinit __thread Walk current_walk{};

/// The program is to see the paths that it has asked for.
[[gnu::noinline]] int visit_renamed(const Walk& walk, const char* path, const struct stat* status, int type,
                                    const FTW* place) {
  guest::PathText named;
  named << walk.named;
  while (named.size() > 1 && named.view().ends_with('/')) named.resize(named.size() - 1);
  named << guest::tail_of(path, walk.actual_size);
  if (!walk.changes_directory) charge_entry(named.c_str(), type == FTW_D || type == FTW_DP, true);
  FTW own{static_cast<int>(named.size() - guest::base_name(named.view()).size()), place->level};
  return walk.visit(named.c_str(), status, type, &own);
}

int visit_charged(const char* path, const struct stat* status, int type, FTW* place) {
  const Walk walk = current_walk;
  if (walk.changes_directory) forget_working_directory();
  int result = 0;
  if (walk.named != nullptr) {
    result = visit_renamed(walk, path, status, type, place);
  } else {
    const int error =
        charge_entry(walk.changes_directory ? path + place->base : path, type == FTW_D || type == FTW_DP, false);
    result = error == 0 ? walk.visit(path, status, type, place) : static_cast<int>(fail_with(error));
  }
  current_walk = walk;
  return result;
}

/// `call` takes its path from `path`.
template <class Call>
int walk_charged(Walk walk, const char*& path, Call call) {
  const char* const given = path;
  return static_cast<int>(call_implied_on(Op::stat, path, AT_SYMLINK_NOFOLLOW, [&] {
    if (path != given) {
      walk.named = given;
      // The C library drops a last slash.
      walk.actual_size = std::string_view{path}.find_last_not_of('/') + 1;
    }
    current_walk = walk;
    const int result = call();
    if (walk.changes_directory) forget_working_directory();
    return result;
  }));
}

}  // namespace

WEIR_WRAP(DIR*, opendir, const char* path) {
  DIR* stream = nullptr;
  bool is_listed = false;
  Target target = named(path).with(O_RDONLY | O_DIRECTORY);
  if (may_list_from_cache()) target.is_listing = &is_listed;
  govern_open(target, [&] {
    stream = is_listed ? open_listing(path) : next_opendir(path);
    return stream != nullptr ? head_of(stream).descriptor : -1;
  });
  if (stream != nullptr && is_listed) mark_as_listed(stream);
  return stream;
}
WEIR_WRAP(DIR*, fdopendir, int descriptor) {
  DIR* stream = next_fdopendir(descriptor);
  if (stream == nullptr || !may_list_from_cache() || system_call(SYS_lseek, descriptor, 0, SEEK_CUR) != 0)
    return stream;
  const int saved_errno = errno;
  const char* here = ".";
  Target target = named(descriptor, here).with(O_RDONLY | O_DIRECTORY);
  target.copy = {.takes_answer = true, .takes_copy = true};
  call_implied(Op::open, target, [&](const guest::Location& location) {
    if (location.copy_tag() == 0) return 0L;
    if (DIR* filled = with_listing(stream, guest::open_scoped(location.actual(), O_RDONLY).get()))
      mark_as_listed(stream = filled);
    return 0L;
  });
  errno = saved_errno;
  return stream;
}
// The descriptor of a cached listing is no directory, so the program must never get it.
WEIR_WRAP(int, dirfd, DIR* stream) {
  const int descriptor = next_dirfd(stream);
  const File* file = file_entry(descriptor);
  const int error = file != nullptr && file->is_listing ? move_to_source(descriptor) : 0;
  return error == 0 ? descriptor : static_cast<int>(fail_with(error));
}
WEIR_WRAP(int, closedir, DIR* stream) {
  const auto close = [=] { return next_closedir(stream); };
  return stream != nullptr ? govern_close(head_of(stream).descriptor, close) : close();
}
WEIR_WRAP(dirent64*, readdir64, DIR* stream) {
  dirent64* entry = nullptr;
  const int saved_errno = errno;
  const int error = read_entry(stream, [&] {
    errno = 0;
    entry = next_readdir64(stream);
    return entry == nullptr ? errno : 0;
  });
  errno = error != 0 ? error : saved_errno;
  return entry;
}
WEIR_WRAP(int, readdir64_r, DIR* stream, dirent64* entry, dirent64** result) {
  *result = nullptr;
  return read_entry(stream, [=] { return next_readdir64_r(stream, entry, result); });
}
WEIR_ALIAS(readdir, readdir64);
WEIR_ALIAS(readdir_r, readdir64_r);

WEIR_WRAP(int, scandirat64, int at, const char* path, void* entries, void* filter, void* order) {
  return govern_listing(at, path, [&] { return next_scandirat64(at, path, entries, filter, order); });
}
WEIR_WRAP(int, scandir64, const char* path, void* entries, void* filter, void* order) {
  return govern_listing(AT_FDCWD, path, [&] { return next_scandir64(path, entries, filter, order); });
}
WEIR_ALIAS(scandirat, scandirat64);
WEIR_ALIAS(scandir, scandir64);

WEIR_WRAP(int, nftw64, const char* path, Visit visit, int most_open, int flags) {
  return walk_charged({visit, (flags & FTW_CHDIR) != 0}, path,
                      [&] { return next_nftw64(path, visit_charged, most_open, flags); });
}
#if WEIR_HAS_EARLY_GLIBC
// It ignores the flags that came later.
WEIR_WRAP_FIRST(int, nftw64, const char* path, Visit visit, int most_open, int flags) {
  return walk_charged({visit, (flags & FTW_CHDIR) != 0}, path,
                      [&] { return first_nftw64(path, visit_charged, most_open, flags); });
}
WEIR_ALIAS_FIRST(nftw, nftw64);
#endif
WEIR_WRAP(int, ftw64, const char* path, Visit visit, int most_open) {
  return walk_charged({visit, false}, path, [&] { return next_ftw64(path, visit_charged, most_open); });
}
WEIR_ALIAS(nftw, nftw64);
WEIR_ALIAS(ftw, ftw64);

WEIR_WRAP(FTSENT*, fts64_read, FTS* walk) {
  FTSENT* entry = next_fts64_read(walk);
  if ((walk->fts_options & FTS_NOCHDIR) == 0) forget_working_directory();
  if (entry == nullptr || entry->fts_info == FTS_DP) return entry;
  const int error = charge_entry(entry->fts_accpath, entry->fts_info == FTS_D, false);
  if (error != 0) errno = error;
  return error == 0 ? entry : nullptr;
}
WEIR_ALIAS(fts_read, fts64_read);

namespace {

/// Told to, glob makes its calls through functions that it is given.
template <class Glob>
int glob_charged(Glob glob, const char* pattern, int flags, void* on_error, glob64_t* found) {
  if (!is_governing() || found == nullptr || (flags & GLOB_ALTDIRFUNC) != 0)
    return glob(pattern, flags, on_error, found);
  found->gl_opendir = [](const char* path) -> void* { return wrap_opendir(path); };
  found->gl_readdir = [](void* stream) { return wrap_readdir64(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { wrap_closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = stat64;
  found->gl_lstat = lstat64;
  const int result = glob(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

}  // namespace

WEIR_WRAP(int, glob64, const char* pattern, int flags, void* on_error, glob64_t* found) {
  return glob_charged(next_glob64, pattern, flags, on_error, found);
}
// It never calls gl_lstat, which its callers leave unset.
WEIR_WRAP_FIRST(int, glob64, const char* pattern, int flags, void* on_error, glob64_t* found) {
  return glob_charged(first_glob64, pattern, flags, on_error, found);
}
WEIR_ALIAS(glob, glob64);
WEIR_ALIAS_FIRST(glob, glob64);

}  // namespace weir::intercept
