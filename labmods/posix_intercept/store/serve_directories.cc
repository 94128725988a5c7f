// Directory streams, the working directory, and whole paths.
#include <dirent.h>
#include <unistd.h>

#include <cstdlib>

#include "calls.hpp"
#include "guest/arch/cpu.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"

extern "C" [[noreturn]] void __chk_fail();

namespace weir::intercept::store {
namespace {

using guest::PathText;

constexpr std::string_view marker_prefix = "weir-cwd-";

/// It begins as glibc's DIR does, which is all that dirfd and the wrappers look at.
struct Stream : StreamHead {
  static constexpr size_t own_capacity = SIZE_MAX;

  long position;
  dirent64 entry;
  std::array<std::byte, 32768> page;
};

Stream* own(DIR* stream) {
  auto* candidate = reinterpret_cast<Stream*>(stream);
  return stream != nullptr && candidate->capacity == Stream::own_capacity ? candidate : nullptr;
}

void rewind(Stream& stream) {
  stream.size = stream.offset = 0;
  stream.position = 0;
  stream.entry.d_name[0] = '\0';
}

DIR* make_stream(int descriptor) {
  auto* stream = static_cast<Stream*>(std::malloc(sizeof(Stream)));
  if (stream == nullptr) return nullptr;
  stream->descriptor = descriptor;
  stream->capacity = Stream::own_capacity;
  rewind(*stream);
  return reinterpret_cast<DIR*>(stream);
}

/// It goes on after the last name, so entries may be removed while it is read.
dirent64* next_entry(Stream& stream) {
  if (stream.offset >= stream.size) {
    const Opened directory = opened_as(stream.descriptor);
    FileCall file_call{.op = Op::readdir, .target = stream.entry.d_name, .room = stream.page};
    const long size = directory ? on_file(directory, file_call) : fail_with(EBADF);
    if (size <= 0) return nullptr;
    stream.size = std::min(static_cast<size_t>(size), stream.page.size());
    stream.offset = 0;
  }
  std::span<const std::byte> rest{&stream.page[stream.offset], stream.size - stream.offset};
  files::DirectoryEntry found{};
  const std::string_view name = files::take_entry(rest, found);
  stream.offset = stream.size - rest.size();
  stream.entry.d_ino = found.node;
  stream.entry.d_off = ++stream.position;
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

/// A thread may read it while another changes directory, as with the kernel's.
struct Current {
  std::atomic<Store*> store;
  std::atomic<uint64_t> node;
  /// For rules to match. 0 until it has been asked for.
  std::atomic<size_t> path_size;
  std::array<char, 4096> path;
};

constinit Current current{};

WorkingDirectory read_marker() {
  PathText path;
  if (system_call(SYS_getcwd, path.data(), PathText::max_size) != -ENOENT || !guest::read_link("/proc/self/cwd", path))
    return {};
  const std::string_view name = guest::base_name(path.view());
  uint64_t tag = 0;
  WorkingDirectory found;
  if (!name.starts_with(marker_prefix)) return {};
  const char* end = std::from_chars(name.data() + marker_prefix.size(), name.end(), tag).ptr;
  if (end != name.end()) std::from_chars(end + 1, name.end(), found.node);
  for (Store& store : stores()) found.store = store.tag == tag ? &store : found.store;
  return found;
}

void note_working_directory(WorkingDirectory directory) {
  if (is_in_vfork_child()) return;
  current.path_size = 0;
  current.node = directory.node;
  current.store = directory.store;
}

long enter_marker(const Store& store, uint64_t node) {
  long result = 0;
  for (const std::string_view parent :
       {store.link->directory, std::string_view{"/dev/shm"}, std::string_view{"/tmp"}}) {
    PathText path;
    path << parent << '/' << marker_prefix << static_cast<long>(store.tag) << '-' << static_cast<long>(node) << '-'
         << static_cast<long>(cpu::ticks() >> 1U);
    result = system_call(SYS_mkdirat, AT_FDCWD, path.c_str(), 0700);
    if (result != 0) continue;
    system_call(SYS_fchmodat, AT_FDCWD, path.c_str(), 0555);
    result = system_call(SYS_chdir, path.c_str());
    system_call(SYS_unlinkat, AT_FDCWD, path.c_str(), AT_REMOVEDIR);
    if (result == 0) break;
  }
  return result;
}

int change_directory(int directory, const char* path, int at_flags, Otherwise otherwise) {
  FileCall file_call{Op::access, {.mode = X_OK}, at_flags};
  PathText whole;
  FileCall naming{Op::readlink, {}, at_flags};
  // First, since the way there may pass through the store and out again.
  if (find_whole_path(directory, path, whole, naming, otherwise) < 0) return -1;
  if (naming.store.empty()) {
    note_working_directory(read_marker());
    return 0;
  }
  const auto vanished = [](int, const char*) { return fail_with(ENOENT); };
  FileCall examination{Op::stat, {}, at_flags};
  if (on_path(directory, path, examination, vanished) < 0) return -1;
  const files::Status& status = examination.call.status;
  if (!S_ISDIR(status.mode)) return static_cast<int>(fail_with(ENOTDIR));
  if (on_path(directory, path, file_call, vanished) < 0) return -1;

  const guest::ScopedDescriptor same = open_through_kernel(whole.c_str(), status.node, O_PATH);
  const long result = same ? system_call(SYS_fchdir, same.get()) : enter_marker(*store_at(naming.store), status.node);
  if (result != 0) return static_cast<int>(fail_with(static_cast<int>(-result)));
  note_working_directory({store_at(naming.store), status.node});
  return 0;
}

long find_working_path(PathText& path) {
  FileCall file_call{Op::readlink};
  return find_whole_path(AT_FDCWD, ".", path, file_call, [](int, const char*) { return fail_with(ENOENT); });
}

}  // namespace

/// A vfork child has a working directory of its own, and its parent's memory.
WorkingDirectory working_directory() {
  return is_in_vfork_child() ? read_marker() : WorkingDirectory{current.store, current.node};
}

void find_working_directory() {
  const WorkingDirectory marked = read_marker();
  current.node = marked.node;
  current.store = marked.store;
}

bool append_working_directory(PathText& path) {
  const Store* store = is_open() ? working_directory().store : nullptr;
  if (store == nullptr) return false;
  if (current.path_size == 0 && !is_in_vfork_child()) {
    // The request that asks for the path is described by the mount point.
    current.path_size =
        static_cast<size_t>(std::ranges::copy(store->path, current.path.begin()).out - current.path.begin());
    const int saved_errno = errno;
    if (PathText whole; find_working_path(whole) == 0) {
      current.path_size =
          static_cast<size_t>(std::ranges::copy(whole.view(), current.path.begin()).out - current.path.begin());
    }
    errno = saved_errno;
  }
  path << (is_in_vfork_child() ? store->path : std::string_view{current.path.data(), current.path_size});
  return true;
}

WEIR_SERVE(int, chdir, const char* path) {
  return change_directory(AT_FDCWD, path, 0, [](int, const char* found) -> long { return real_chdir(found); });
}
WEIR_SERVE(int, fchdir, int directory) {
  if (directory == AT_FDCWD) return real_fchdir(directory);
  return change_directory(directory, "", AT_EMPTY_PATH,
                          [=](int, const char*) -> long { return real_fchdir(directory); });
}

WEIR_SERVE(char*, getcwd, char* buffer, size_t size) {
  if (working_directory().store == nullptr) return real_getcwd(buffer, size);
  PathText path;
  if (find_working_path(path) != 0) return nullptr;
  if (size <= path.size() && (size > 0 || buffer != nullptr)) {
    errno = size == 0 ? EINVAL : ERANGE;
    return nullptr;
  }
  if (buffer != nullptr && !is_writable(buffer, path.size() + 1)) {
    errno = EFAULT;
    return nullptr;
  }
  if (buffer == nullptr) buffer = static_cast<char*>(std::malloc(std::max(size, path.size() + 1)));
  return buffer != nullptr ? std::strcpy(buffer, path.c_str()) : nullptr;
}
WEIR_SERVE(char*, get_current_dir_name) {
  return working_directory().store == nullptr ? real_get_current_dir_name() : serve_getcwd(nullptr, 0);
}

WEIR_SERVE(char*, realpath, const char* path, char* buffer) {
  PathText whole;
  FileCall file_call{Op::readlink};
  char* resolved = nullptr;
  const auto otherwise = [&](int, const char* found) {
    return (resolved = real_realpath(found, buffer)) != nullptr ? 0L : -1L;
  };
  if (find_whole_path(AT_FDCWD, path, whole, file_call, otherwise) != 0 || file_call.store.empty()) return resolved;
  return buffer != nullptr ? std::strcpy(buffer, whole.c_str()) : strdup(whole.c_str());
}
WEIR_SERVE(char*, __realpath_chk, const char* path, char* buffer, size_t room) {
  if (room < PATH_MAX) __chk_fail();
  return serve_realpath(path, buffer);
}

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
  std::free(own(stream));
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
WEIR_SERVE(long, telldir, DIR* stream) { return own(stream) != nullptr ? own(stream)->position : real_telldir(stream); }
WEIR_SERVE(void, seekdir, DIR* stream, long position) {
  if (own(stream) == nullptr) return real_seekdir(stream, position);
  for (rewind(*own(stream)); own(stream)->position < position && next_entry(*own(stream)) != nullptr;) continue;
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
    std::free(stream);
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
