// Calls that open files.
#include <cstdio>

#include "exact.hpp"
#include "files.hpp"
#include "metadata.hpp"
#include "move_lock.hpp"
#include "paths.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

int descriptor_of(FILE* stream) { return stream != nullptr ? stream->_fileno : -1; }

template <class Open>
FILE* open_stream(const Target& target, Open open) {
  FILE* stream = nullptr;
  govern_open(target, [&] { return descriptor_of(stream = open()); });
  return stream;
}

/// The name is known only afterwards, when the C library has filled it in.
template <class Open>
int open_temporary(char* pattern, int flags, Open open) {
  const char* given = pattern;
  const auto descriptor =
      static_cast<int>(govern_call(Op::open, named(given).with(flags | O_RDWR | O_CREAT | O_EXCL, 0600),
                                   [&] { return with_pattern(pattern, given, open); }));
  if (descriptor < 0 || !is_governing()) return descriptor;
  guest::PathText path;
  resolve_path(AT_FDCWD, pattern, Follow::directories, path);
  if (!store::keeps_opened(descriptor, path.view())) remember_file(descriptor, path.view());
  return descriptor;
}

bool needs_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

Target with_flags(Target target, int flags, mode_t mode) { return target.with(flags, needs_mode(flags) ? mode : 0); }

/// With the open flags that fopen makes of `mode`.
Target with_mode(const Target& target, const char* mode) {
  std::string_view letters = mode != nullptr ? mode : "";
  letters = guest::take_until(letters, ",");
  const auto has = [&](char letter) { return letters.find(letter) != std::string_view::npos; };
  int flags =
      letters.starts_with('r') ? O_RDONLY : O_WRONLY | O_CREAT | (letters.starts_with('a') ? O_APPEND : O_TRUNC);
  if (has('+')) flags = (flags & ~O_ACCMODE) | O_RDWR;
  return with_flags(target, flags | (has('x') ? O_EXCL : 0) | (has('e') ? O_CLOEXEC : 0), DEFFILEMODE);
}

}  // namespace

WEIR_WRAP(int, open64, const char* path, int flags, mode_t mode) {
  return govern_plain_open(with_flags(named(path), flags, mode), flags, mode,
                           [&] { return next_open64(path, flags, mode); });
}
WEIR_WRAP(int, openat64, int directory, const char* path, int flags, mode_t mode) {
  return govern_plain_open(with_flags(named(directory, path), flags, mode), flags, mode,
                           [&] { return next_openat64(directory, path, flags, mode); });
}
WEIR_WRAP(int, creat64, const char* path, mode_t mode) {
  constexpr int flags = O_CREAT | O_WRONLY | O_TRUNC;
  return govern_plain_open(named(path).with(flags, mode), flags, mode, [&] { return next_creat64(path, mode); });
}
WEIR_ALIAS(open, open64);
WEIR_ALIAS(__open, open64);
WEIR_ALIAS(__open64, open64);
WEIR_ALIAS(openat, openat64);
WEIR_ALIAS(creat, creat64);

// From glibc 2.43 on.
WEIR_WRAP(int, openat2, int directory, const char* path, const open_how* how, size_t size) {
  return govern_openat2(named(directory, path), how, size, [&] { return next_openat2(directory, path, how, size); });
}

// The fortified forms abort when the mode is missing.
WEIR_WRAP(int, __open64_2, const char* path, int flags) {
  return needs_mode(flags) ? next___open64_2(path, flags) : wrap_open64(path, flags, 0);
}
WEIR_WRAP(int, __openat64_2, int directory, const char* path, int flags) {
  return needs_mode(flags) ? next___openat64_2(directory, path, flags) : wrap_openat64(directory, path, flags, 0);
}
WEIR_ALIAS(__open_2, __open64_2);
WEIR_ALIAS(__openat_2, __openat64_2);

WEIR_WRAP(FILE*, fopen64, const char* path, const char* mode) {
  return open_stream(with_mode(named(path), mode), [&] { return next_fopen64(path, mode); });
}
WEIR_ALIAS(fopen, fopen64);
WEIR_WRAP(FILE*, setmntent, const char* path, const char* mode) {
  return open_stream(with_mode(named(path), mode), [&] { return next_setmntent(path, mode); });
}

WEIR_WRAP(FILE*, freopen64, const char* path, const char* mode, FILE* stream) {
  const int descriptor = descriptor_of(stream);
  const auto reopen = [&] {
    const Pin pin{file_entry(descriptor)};
    // What it flushes first goes to the old file, so the table may forget that only afterwards.
    FILE* reopened = next_freopen64(path, mode, stream);
    if (path != nullptr || reopened == nullptr) forget_file(descriptor);
    return reopened;
  };
  if (path != nullptr) return open_stream(with_mode(named(path), mode), reopen);
  // The C library opens the same file again, through /proc.
  return needs(Needs::exact_paths) ? open_stream(with_mode(opened(descriptor), mode), reopen) : reopen();
}
WEIR_ALIAS(freopen, freopen64);

WEIR_WRAP(FILE*, tmpfile64) {
  const char* const usual = P_tmpdir "/#";
  const char* path = usual;
  return open_stream(named(path).with(O_RDWR | O_CREAT | O_EXCL, 0600), [&]() -> FILE* {
    if (path == usual) return next_tmpfile64();
    guest::PathText directory;
    directory << guest::head_of(path, std::strlen(path) - guest::base_name(path).size());
    const long descriptor =
        with_errno(system_call(SYS_openat, AT_FDCWD, directory.c_str(), O_RDWR | O_TMPFILE | O_EXCL, 0600));
    return descriptor >= 0 ? ::fdopen(static_cast<int>(descriptor), "w+b") : nullptr;
  });
}
WEIR_ALIAS(tmpfile, tmpfile64);

WEIR_WRAP(int, mkostemps64, char* pattern, int suffix_length, int flags) {
  return open_temporary(pattern, flags, [=](char* place) { return next_mkostemps64(place, suffix_length, flags); });
}
WEIR_WRAP(int, mkstemps64, char* pattern, int suffix_length) { return wrap_mkostemps64(pattern, suffix_length, 0); }
WEIR_WRAP(int, mkostemp64, char* pattern, int flags) { return wrap_mkostemps64(pattern, 0, flags); }
WEIR_WRAP(int, mkstemp64, char* pattern) { return wrap_mkostemps64(pattern, 0, 0); }
WEIR_ALIAS(mkostemps, mkostemps64);
WEIR_ALIAS(mkstemps, mkstemps64);
WEIR_ALIAS(mkostemp, mkostemp64);
WEIR_ALIAS(mkstemp, mkstemp64);

WEIR_WRAP(int, open_by_handle_at, int mount, void* handle, int flags) {
  return forget_file(static_cast<int>(
      govern_call(Op::open, opened(mount).with(flags), [=] { return next_open_by_handle_at(mount, handle, flags); })));
}

namespace {
[[gnu::constructor]] void look_for_other_wrappers() {
  if (next_open64.is_libcs() && next_openat64.is_libcs()) allow_own_open();
}
}  // namespace

}  // namespace weir::intercept
