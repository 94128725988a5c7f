// stdio, and the functions that make temporary files: the C library opens files for both past every wrapper.
#include <unistd.h>

#include <weir/hash.hpp>

#include "guest/arch/cpu.hpp"
#include "guest/shared/spin.hpp"
#include "sharing.hpp"

namespace weir::intercept::store {
namespace {

/// The C library sets a stream up for this, and the stream is then given the store's descriptor.
constexpr const char* stand_in = "/dev/null";
constexpr off64_t unknown_offset = -1;

WEIR_USED_AT_START constinit StreamSlots libcs{};

struct Mode {
  explicit Mode(std::string_view text) {
    flags = text.starts_with('r') ? O_RDONLY : O_WRONLY | O_CREAT | (text.starts_with('a') ? O_APPEND : O_TRUNC);
    is_valid = !text.empty() && std::string_view{"rwa"}.find(text[0]) != std::string_view::npos;
    for (const char letter : guest::take_until(text, ",")) {
      if (letter == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
      if (letter == 'x') flags |= O_EXCL;
      if (letter == 'e') flags |= O_CLOEXEC;
      if (letter != 'x' && letter != 'm') for_stand_in << letter;
    }
    if (!text.empty()) for_stand_in << ',' << text;
  }

  int flags;
  bool is_valid;
  guest::FixedText<128> for_stand_in;
};

off64_t seek_stream(FILE* stream, off64_t offset, int whence) {
  const auto serve = [=](const Opened& file) { return seek(file, offset, static_cast<files::Seeking>(whence)); };
  return on_descriptor(stream->_fileno, serve, [=] { return libcs.seek(stream, offset, whence); });
}

FILE* ready(FILE* stream, const Mode& mode) {
  stream->_offset = unknown_offset;
  if ((mode.flags & (O_APPEND | O_ACCMODE)) == (O_APPEND | O_WRONLY)) seek_stream(stream, 0, SEEK_END);
  return stream;
}

ssize_t read_stream(FILE* stream, void* buffer, ssize_t size) {
  const iovec part{buffer, static_cast<size_t>(size)};
  return transfer(Op::read, stream->_fileno, {&part, 1}, -1, 0, [=] { return libcs.read(stream, buffer, size); });
}

/// As the C library's: it goes on until an error, which it notes in the stream.
ssize_t write_stream(FILE* stream, const void* buffer, ssize_t size) {
  for (ssize_t done = 0;;) {
    const iovec rest{static_cast<char*>(const_cast<void*>(buffer)) + done, static_cast<size_t>(size - done)};
    bool is_libcs = false;
    const ssize_t moved = transfer(Op::write, stream->_fileno, {&rest, 1}, -1, 0, [&] {
      is_libcs = true;
      return libcs.write(stream, rest.iov_base, size - done);
    });
    done += std::max<ssize_t>(moved, 0);
    if (is_libcs) return done;
    if (moved > 0 && stream->_offset >= 0) stream->_offset += moved;
    if (moved <= 0 && done < size) stream->_flags |= _IO_ERR_SEEN;
    if (moved <= 0 || done == size) return done;
  }
}

int close_stream(FILE* stream) {
  return static_cast<int>(closing(stream->_fileno, [=] { return libcs.close(stream); }));
}

/// Fills in the pattern's six letters until `attempt` finds a name that is free.
long make_temporary(char* pattern, size_t suffix_length, FunctionRef<long()> attempt) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  constexpr std::string_view blank = "XXXXXX";
  const size_t length = std::strlen(pattern);
  if (suffix_length > length || !std::string_view{pattern, length - suffix_length}.ends_with(blank))
    return fail_with(EINVAL);
  for (int tries = 0; tries < TMP_MAX; ++tries) {
    uint64_t bits = cpu::ticks();
    if (system_call(SYS_getrandom, &bits, sizeof bits, 0) < 0) bits = mix(bits, static_cast<uint64_t>(tries));
    for (char& letter : std::span{pattern + length - suffix_length - blank.size(), blank.size()}) {
      letter = letters[bits % letters.size()];
      bits /= letters.size();
    }
    if (const long result = attempt(); result >= 0 || errno != EEXIST) return result;
  }
  return -1;
}

}  // namespace

StreamSlots serve_streams(const StreamSlots& originals) {
  libcs = originals;
  return is_open() ? StreamSlots{read_stream, write_stream, seek_stream, close_stream} : originals;
}

int serve_open64(const char* path, int flags, mode_t mode);
int serve_mkdir(const char* path, mode_t mode);

WEIR_SERVE(FILE*, fopen64, const char* path, const char* mode_text) {
  const Mode mode{mode_text};
  if (!mode.is_valid) return real_fopen64(path, mode_text);
  FILE* stream = nullptr;
  const int descriptor = open_at(AT_FDCWD, path, mode.flags, DEFFILEMODE, [&](int, const char* found) {
    stream = real_fopen64(found, mode_text);
    return -1L;
  });
  if (descriptor < 0) return stream;
  stream = real_fopen64(stand_in, mode.for_stand_in.c_str());
  system_call(SYS_close, forget_file(stream != nullptr ? std::exchange(stream->_fileno, descriptor) : descriptor));
  return stream != nullptr ? ready(stream, mode) : nullptr;
}

WEIR_SERVE(FILE*, fdopen, int descriptor, const char* mode_text) {
  const Opened file = opened_as(descriptor);
  const Mode mode{mode_text};
  if (!file || !mode.is_valid) return real_fdopen(descriptor, mode_text);
  const off_t flags = seek(file, 0, files::Seeking::get_flags);
  if (flags < 0) return nullptr;
  if ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != (mode.flags & O_ACCMODE)) {
    errno = EINVAL;
    return nullptr;
  }
  if ((mode.flags & ~flags & O_APPEND) != 0) ::fcntl(descriptor, F_SETFL, flags | O_APPEND);
  FILE* stream = real_fopen64(stand_in, mode.for_stand_in.c_str());
  if (stream == nullptr) return nullptr;
  system_call(SYS_close, forget_file(std::exchange(stream->_fileno, descriptor)));
  return ready(stream, mode);
}

WEIR_SERVE(FILE*, freopen64, const char* path, const char* mode_text, FILE* stream) {
  const Mode mode{mode_text};
  if (!mode.is_valid || (path == nullptr && !opened_as(stream->_fileno)))
    return real_freopen64(path, mode_text, stream);
  guest::FixedText<32> own_path;
  own_path << "/dev/fd/" << long{stream->_fileno};
  std::fflush(stream);
  FILE* reopened = nullptr;
  const guest::ScopedDescriptor opened{open_at(AT_FDCWD, path != nullptr ? path : own_path.c_str(), mode.flags,
                                               DEFFILEMODE, [&](int, const char* found) {
                                                 reopened = real_freopen64(found, mode_text, stream);
                                                 return -1L;
                                               })};
  // The wrapper forgets the stream's descriptor afterwards.
  shared(opened.get());
  forget_file(opened.get());
  if (!opened || real_freopen64(stand_in, mode.for_stand_in.c_str(), stream) == nullptr) return reopened;
  system_call(SYS_dup3, opened.get(), stream->_fileno, mode.flags & O_CLOEXEC);
  forget_file(stream->_fileno);
  return ready(stream, mode);
}

WEIR_SERVE(int, mkostemps64, char* pattern, int suffix_length, int flags) {
  return static_cast<int>(make_temporary(pattern, static_cast<size_t>(suffix_length), [=]() -> long {
    return serve_open64(pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
  }));
}

WEIR_SERVE(char*, mkdtemp, char* pattern) {
  return make_temporary(pattern, 0, [=]() -> long { return serve_mkdir(pattern, S_IRWXU); }) == 0 ? pattern : nullptr;
}

WEIR_WRAP_FOR_DOOR(fdopen)

}  // namespace weir::intercept::store
