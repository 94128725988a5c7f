// Functions that reach a path past every wrapper. Through FUSE they work by themselves. With no mount they are refused,
// since they would find the directory beneath the store.
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "labmods/posix_intercept/pointers.hpp"
#include "sharing.hpp"

namespace weir::intercept::store {
namespace {

using Path = const char*;

template <class Call>
int unless_refused(Path path, std::string_view what, Call call, int at = AT_FDCWD) {
  const int error = give_path_to_kernel(at, path, what);
  return error != 0 ? static_cast<int>(fail_with(error)) : call();
}

template <class Call>
int on_address(const void* address, socklen_t size, Call call) {
  const auto* given = static_cast<const sockaddr_un*>(address);
  const bool has_path = size > offsetof(sockaddr_un, sun_path) && size <= sizeof *given && is_readable(given, size) &&
                        given->sun_family == AF_UNIX && given->sun_path[0] != '\0';
  if (!has_path) return call();
  guest::FixedText<sizeof given->sun_path + 1> name;
  name << std::string_view{given->sun_path, ::strnlen(given->sun_path, size - offsetof(sockaddr_un, sun_path))};
  return unless_refused(name.c_str(), "a socket", call);
}

/// Tells the store that the file now has a watch, or else a mount.
void tell_store(int at, Path path, int at_flags, bool is_mount) {
  FileCall file_call{
      .op = Op::access, .call = {.option = is_mount ? 1U : 0U}, .at_flags = at_flags, .flags = files::flag::watches};
  const KeptErrno kept;
  on_path(at, path, file_call, [](int, Path) { return 0L; });
}

}  // namespace

WEIR_SERVE(int, mount, Path source, Path place, Path type, unsigned long flags, const void* data) {
  const int result = unless_refused(place, "a mount", [=] { return real_mount(source, place, type, flags, data); });
  if (result == 0) tell_store(AT_FDCWD, place, 0, true);
  return result;
}
WEIR_SERVE(int, move_mount, int from_at, Path from, int at, Path place, unsigned flags) {
  const auto call = [=] { return real_move_mount(from_at, from, at, place, flags); };
  const int result = unless_refused(place, "a mount", call, at);
  if (result == 0) tell_store(at, place, AT_EMPTY_PATH, true);
  return result;
}

WEIR_SERVE(int, inotify_add_watch, int watcher, Path path, uint32_t mask) {
  const int watch = unless_refused(path, "inotify", [=] { return real_inotify_add_watch(watcher, path, mask); });
  if (watch >= 0) tell_store(AT_FDCWD, path, (mask & IN_DONT_FOLLOW) != 0 ? AT_SYMLINK_NOFOLLOW : 0, false);
  return watch;
}

WEIR_SERVE(int, bind, int socket, const void* address, socklen_t size) {
  return on_address(address, size, [=] { return real_bind(socket, address, size); });
}
WEIR_SERVE(int, connect, int socket, const void* address, socklen_t size) {
  return on_address(address, size, [=] { return real_connect(socket, address, size); });
}

WEIR_SERVE(int, nftw64, Path path, void* visit, int most_open, int flags) {
  return unless_refused(path, "nftw", [=] { return real_nftw64(path, visit, most_open, flags); });
}
WEIR_SERVE(int, ftw64, Path path, void* visit, int most_open) {
  return unless_refused(path, "ftw", [=] { return real_ftw64(path, visit, most_open); });
}
WEIR_SERVE(void*, fts64_open, const Path* paths, int options, void* order) {
  for (const Path* path = paths; *path != nullptr; ++path) {
    if (unless_refused(*path, "fts", [] { return 0; }) != 0) return nullptr;
  }
  return real_fts64_open(paths, options, order);
}
WEIR_SERVE(int, name_to_handle_at, int at, Path path, void* handle, int* mount, int flags) {
  const auto call = [=] { return real_name_to_handle_at(at, path, handle, mount, flags); };
  return unless_refused(path, "a file handle", call, at);
}
WEIR_SERVE(int, sync_file_range, int file, off_t offset, off_t size, unsigned flags) {
  // A store sends its writes to the device by itself, and the call promises no durability.
  return opened_as(file) ? 0 : real_sync_file_range(file, offset, size, flags);
}

WEIR_WRAP_FOR_DOOR(fts64_open)
WEIR_ALIAS(fts_open, fts64_open);

}  // namespace weir::intercept::store
