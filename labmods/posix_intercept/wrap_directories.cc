// Directory streams, and the C library's own walks, which reach the kernel past every other wrapper.
#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>

#include "files.hpp"
#include "metadata.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

const StreamHead& head_of(DIR* stream) { return *reinterpret_cast<const StreamHead*>(stream); }

/// What reaches the file system is a batch of entries at a time, so that is what is charged.
void charge_if_fetching(DIR* stream) {
  const StreamHead& head = head_of(stream);
  if (head.offset >= head.size) charge(Op::readdir, opened(head.descriptor));
}

void charge_listing(Target directory) {
  charge(Op::open, directory);
  charge(Op::readdir, directory);
}

void charge_entry(const char* path, bool is_directory) {
  charge(Op::stat, named(path));
  if (is_directory) charge_listing(named(path));
}

using Visit = int (*)(const char* path, const struct stat* status, int type, FTW* place);

/// The innermost walk of this thread. ftw's callback takes one argument fewer, and ignores the last.
struct Walk {
  Visit visit;
  bool changes_directory;
};
constinit __thread Walk current_walk{};

int visit_charged(const char* path, const struct stat* status, int type, FTW* place) {
  const Walk walk = current_walk;
  if (walk.changes_directory) forget_working_directory();
  charge_entry(walk.changes_directory ? path + place->base : path, type == FTW_D || type == FTW_DP);
  const int result = walk.visit(path, status, type, place);
  current_walk = walk;
  return result;
}

template <class Call>
int walk_charged(Walk walk, Call call) {
  current_walk = walk;
  const int result = call();
  if (walk.changes_directory) forget_working_directory();
  return result;
}

}  // namespace

WEIR_WRAP(DIR*, opendir, const char* path) {
  DIR* stream = nullptr;
  govern_open(named(path), [&] { return (stream = next_opendir(path)) != nullptr ? head_of(stream).descriptor : -1; });
  return stream;
}
WEIR_WRAP(int, closedir, DIR* stream) {
  if (stream != nullptr) forget_file(head_of(stream).descriptor);
  return next_closedir(stream);
}
WEIR_WRAP(dirent64*, readdir64, DIR* stream) {
  charge_if_fetching(stream);
  return next_readdir64(stream);
}
WEIR_WRAP(int, readdir64_r, DIR* stream, dirent64* entry, dirent64** result) {
  charge_if_fetching(stream);
  return next_readdir64_r(stream, entry, result);
}
WEIR_ALIAS(readdir, readdir64);
WEIR_ALIAS(readdir_r, readdir64_r);

WEIR_WRAP(int, scandirat64, int at, const char* path, void* entries, void* filter, void* order) {
  charge_listing({at, path});
  return next_scandirat64(at, path, entries, filter, order);
}
WEIR_WRAP(int, scandir64, const char* path, void* entries, void* filter, void* order) {
  charge_listing(named(path));
  return next_scandir64(path, entries, filter, order);
}
WEIR_ALIAS(scandirat, scandirat64);
WEIR_ALIAS(scandir, scandir64);

WEIR_WRAP(int, nftw64, const char* path, Visit visit, int most_open, int flags) {
  return walk_charged({visit, (flags & FTW_CHDIR) != 0},
                      [=] { return next_nftw64(path, visit_charged, most_open, flags); });
}
// It ignores the flags that came later.
WEIR_WRAP_FIRST(int, nftw64, const char* path, Visit visit, int most_open, int flags) {
  return walk_charged({visit, (flags & FTW_CHDIR) != 0},
                      [=] { return first_nftw64(path, visit_charged, most_open, flags); });
}
WEIR_WRAP(int, ftw64, const char* path, Visit visit, int most_open) {
  return walk_charged({visit, false}, [=] { return next_ftw64(path, visit_charged, most_open); });
}
WEIR_ALIAS(nftw, nftw64);
WEIR_ALIAS_FIRST(nftw, nftw64);
WEIR_ALIAS(ftw, ftw64);

WEIR_WRAP(FTSENT*, fts64_read, FTS* walk) {
  FTSENT* entry = next_fts64_read(walk);
  if ((walk->fts_options & FTS_NOCHDIR) == 0) forget_working_directory();
  if (entry != nullptr && entry->fts_info != FTS_DP) charge_entry(entry->fts_accpath, entry->fts_info == FTS_D);
  return entry;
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
