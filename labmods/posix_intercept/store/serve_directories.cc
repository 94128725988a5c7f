// Directory streams.
#include <dirent.h>
#include <unistd.h>

#include <cstdlib>

#include "cached_calls.hpp"
#include "labmods/posix_intercept/files.hpp"

namespace weir::intercept::store {
namespace {

constexpr size_t page_size = 32768;

/// It begins as glibc's DIR does, which is all that dirfd and the wrappers look at. Its first read takes the whole
/// listing, so a place in the stream stays true whatever is removed meanwhile.
struct Stream : StreamHead {
  static constexpr size_t own_capacity = SIZE_MAX;

  /// Memory for at least `more` bytes after the listing's `size`; null if there is none.
  std::byte* room_for(size_t more) {
    if (size + more <= room) return listing + size;
    void* grown = std::realloc(listing, 2 * size + more);
    if (grown == nullptr) return nullptr;
    listing = static_cast<std::byte*>(grown);
    room = 2 * size + more;
    return listing + size;
  }

  bool is_read;
  std::byte* listing;
  size_t room;
  dirent64 entry;
};

Stream* own(DIR* stream) {
  auto* candidate = reinterpret_cast<Stream*>(stream);
  return stream != nullptr && candidate->capacity == Stream::own_capacity ? candidate : nullptr;
}

void rewind(Stream& stream) {
  stream.size = stream.offset = 0;
  stream.is_read = false;
}

DIR* make_stream(int descriptor) {
  auto* stream = static_cast<Stream*>(std::calloc(1, sizeof(Stream)));
  if (stream == nullptr) return nullptr;
  stream->descriptor = descriptor;
  stream->capacity = Stream::own_capacity;
  return reinterpret_cast<DIR*>(stream);
}

void free_stream(Stream* stream) {
  std::free(stream->listing);
  std::free(stream);
}

long list_from_store(Stream& stream, const Opened& directory) {
  const auto room_for = [&](size_t size) { return stream.room_for(size); };
  if (const std::optional<size_t> size = list_from_cache(*directory.store, directory.node, room_for)) {
    stream.size = *size;
    return 0;
  }
  for (guest::FixedText<files::longest_name + 1> last;;) {
    std::byte* room = stream.room_for(page_size);
    if (room == nullptr) return -1;
    FileCall file_call{.op = Op::readdir, .target = last.view(), .room = {room, page_size}};
    const long size = on_file(directory, file_call);
    if (size <= 0) return size;
    std::span<const std::byte> page{room, std::min<size_t>(size, page_size)};
    stream.size += page.size();
    // The store fills a page as far as it can.
    if (page.size() + sizeof(files::DirectoryEntry) + files::longest_name <= page_size) return 0;
    files::DirectoryEntry entry{};
    for (std::string_view name; !(name = files::take_entry(page, entry)).empty(); last << name) last.resize(0);
  }
}

/// For a descriptor that has become the kernel's. Each entry is rewritten in place, into fewer bytes.
long list_from_kernel(Stream& stream) {
  system_call(SYS_lseek, stream.descriptor, 0, SEEK_SET);
  for (;;) {
    std::byte* room = stream.room_for(page_size + alignof(dirent64));
    if (room == nullptr) return -1;
    std::byte* page = room + -stream.size % alignof(dirent64);
    const long size = system_call(SYS_getdents64, stream.descriptor, page, page_size);
    // A directory that has been removed is empty.
    if (size <= 0) return size == -ENOENT ? 0 : with_errno(size);
    for (long at = 0; at < size;) {
      const auto& found = *reinterpret_cast<const dirent64*>(page + at);
      const files::DirectoryEntry entry{found.d_ino, found.d_type, static_cast<uint8_t>(std::strlen(found.d_name))};
      at += found.d_reclen;
      std::memmove(stream.listing + stream.size + sizeof entry, found.d_name, entry.name_size);
      std::memcpy(stream.listing + stream.size, &entry, sizeof entry);
      stream.size += sizeof entry + entry.name_size;
    }
  }
}

/// False with errno.
bool read_listing(Stream& stream) {
  if (stream.is_read) return true;
  const auto serve = [&](const Opened& directory) { return list_from_store(stream, directory); };
  stream.is_read = on_descriptor(stream.descriptor, serve, [&] { return list_from_kernel(stream); }) == 0;
  if (!stream.is_read) stream.size = 0;
  return stream.is_read;
}

dirent64* next_entry(Stream& stream) {
  if (!read_listing(stream) || stream.offset >= stream.size) return nullptr;
  std::span<const std::byte> rest{stream.listing + stream.offset, stream.size - stream.offset};
  files::DirectoryEntry found{};
  const std::string_view name = files::take_entry(rest, found);
  if (name.empty()) return nullptr;
  stream.offset = stream.size - rest.size();
  stream.entry.d_ino = found.node;
  stream.entry.d_off = static_cast<off_t>(stream.offset);
  stream.entry.d_reclen = static_cast<unsigned short>(offsetof(dirent64, d_name) + name.size() + 1);
  stream.entry.d_type = found.type;
  *std::ranges::copy(name, stream.entry.d_name).out = '\0';
  return &stream.entry;
}

using Filter = int (*)(const dirent64*);
using Order = int (*)(const dirent64**, const dirent64**);

int collect(Stream& stream, dirent64*** out, Filter filter, Order order) {
  dirent64** all = nullptr;
  size_t count = 0;
  const int saved_errno = std::exchange(errno, 0);
  while (const dirent64* entry = next_entry(stream)) {
    const bool is_wanted = filter == nullptr || filter(entry) != 0;
    errno = 0;
    if (!is_wanted) continue;
    void* grown = (count & (count - 1)) == 0 ? std::realloc(all, (2 * count + 1) * sizeof(dirent64*)) : all;
    if (grown != nullptr) all = static_cast<dirent64**>(grown);
    void* copy = grown != nullptr ? std::malloc(entry->d_reclen) : nullptr;
    if (copy == nullptr) break;
    all[count++] = static_cast<dirent64*>(std::memcpy(copy, entry, entry->d_reclen));
  }
  if (errno != 0) {
    std::for_each(all, all + count, std::free);
    std::free(all);
    return -1;
  }
  using Comparison = int (*)(const void*, const void*);
  if (order != nullptr && count > 0) std::qsort(all, count, sizeof(dirent64*), reinterpret_cast<Comparison>(order));
  errno = saved_errno;
  *out = all;
  return static_cast<int>(count);
}

}  // namespace

WEIR_SERVE(DIR*, opendir, const char* path) {
  DIR* stream = nullptr;
  const int descriptor = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0, [&](int, const char* found) {
    stream = real_opendir(found);
    return -1L;
  });
  if (descriptor >= 0 && (stream = make_stream(descriptor)) == nullptr) system_call(SYS_close, forget_file(descriptor));
  return stream;
}
WEIR_SERVE(DIR*, fdopendir, int descriptor) {
  const Opened directory = opened_as(descriptor);
  if (!directory) return real_fdopendir(descriptor);
  FileCall file_call{Op::stat};
  if (on_file(directory, file_call) != 0) return nullptr;
  if (S_ISDIR(file_call.call.status.mode)) return make_stream(descriptor);
  errno = ENOTDIR;
  return nullptr;
}
WEIR_SERVE(int, closedir, DIR* stream) {
  if (own(stream) == nullptr) return real_closedir(stream);
  const int descriptor = own(stream)->descriptor;
  free_stream(own(stream));
  return ::close(descriptor);
}
WEIR_SERVE(dirent64*, readdir64, DIR* stream) {
  return own(stream) != nullptr ? next_entry(*own(stream)) : real_readdir64(stream);
}
WEIR_SERVE(int, readdir64_r, DIR* stream, dirent64* room, dirent64** result) {
  if (own(stream) == nullptr) return real_readdir64_r(stream, room, result);
  const int saved_errno = std::exchange(errno, 0);
  const dirent64* entry = next_entry(*own(stream));
  *result = entry != nullptr ? static_cast<dirent64*>(std::memcpy(room, entry, entry->d_reclen)) : nullptr;
  return std::exchange(errno, saved_errno);
}
WEIR_SERVE(void, rewinddir, DIR* stream) { own(stream) != nullptr ? rewind(*own(stream)) : real_rewinddir(stream); }
WEIR_SERVE(long, telldir, DIR* stream) {
  return own(stream) != nullptr ? static_cast<long>(own(stream)->offset) : real_telldir(stream);
}
WEIR_SERVE(void, seekdir, DIR* stream, long position) {
  if (own(stream) == nullptr) return real_seekdir(stream, position);
  own(stream)->offset = static_cast<size_t>(position);
}

WEIR_SERVE(int, scandirat64, int directory, const char* path, dirent64*** entries, Filter filter, Order order) {
  int count = -1;
  const int descriptor =
      open_at(directory, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0, [&](int at, const char* found) {
        count = real_scandirat64(at, found, entries, filter, order);
        return -1L;
      });
  if (descriptor < 0) return count;
  if (Stream* stream = own(make_stream(descriptor))) {
    count = collect(*stream, entries, filter, order);
    free_stream(stream);
  }
  system_call(SYS_close, forget_file(descriptor));
  return count;
}
WEIR_SERVE(int, scandir64, const char* path, dirent64*** entries, Filter filter, Order order) {
  return serve_scandirat64(AT_FDCWD, path, entries, filter, order);
}

WEIR_WRAP_FOR_DOOR(rewinddir)
WEIR_WRAP_FOR_DOOR(telldir)
WEIR_WRAP_FOR_DOOR(seekdir)

}  // namespace weir::intercept::store
