// Uses of a path or a file that are no calls of their own. Only guards and modules that redirect hear of them.
#include <linux/fs.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "copies.hpp"
#include "exact.hpp"
#include "pointers.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

using Connect = FunctionRef<int(const void* address, socklen_t size)>;

[[gnu::noinline]] int on_socket_path(Op op, const sockaddr_un& given, socklen_t size, Connect call) {
  guest::FixedText<sizeof given.sun_path + 1> name;
  name << std::string_view{given.sun_path, ::strnlen(given.sun_path, size - offsetof(sockaddr_un, sun_path))};
  const char* path = name.c_str();
  return static_cast<int>(call_implied(op, named(path), [&](const guest::Location& location) -> long {
    if (location.actual() == nullptr) return call(&given, size);
    sockaddr_un address{AF_UNIX, {}};
    const std::string_view actual = location.actual();
    if (actual.size() >= sizeof address.sun_path) return fail_with(ENAMETOOLONG);
    std::ranges::copy(actual, address.sun_path);
    return call(&address, sizeof address);
  }));
}

int on_address(Op op, const void* address, socklen_t size, Connect call) {
  const auto* given = static_cast<const sockaddr_un*>(address);
  const bool has_path = size > offsetof(sockaddr_un, sun_path) && size <= sizeof *given && needs(Needs::exact_paths) &&
                        is_readable(given, size) && given->sun_family == AF_UNIX && given->sun_path[0] != '\0';
  return has_path ? on_socket_path(op, *given, size, call) : call(address, size);
}

/// Most need no descriptor that is open for writing.
bool changes_file(uint32_t request) {
  switch (request) {
    case FS_IOC_SETFLAGS:
    case FS_IOC_FSSETXATTR:
    case FS_IOC_SETVERSION:
    case FS_IOC_ENABLE_VERITY:
    case FS_IOC_SET_ENCRYPTION_POLICY:
    case FICLONE:
    case FICLONERANGE: return true;
    default: return false;
  }
}

/// A file system's own requests are about the source. Those of terminals, which isatty makes, are not.
[[gnu::noinline]] void move_copies_before_ioctl(int descriptor, uint32_t request, const void* argument) {
  if (_IOC_TYPE(request) != 'T' && copy_tag_of(descriptor) != 0) move_to_source(descriptor);
  const auto* range = static_cast<const file_clone_range*>(argument);
  if (request == FICLONE)
    move_before_copy_in_kernel(static_cast<int>(reinterpret_cast<intptr_t>(argument)), descriptor);
  if (request == FICLONERANGE && is_readable(range, sizeof *range))
    move_before_copy_in_kernel(static_cast<int>(range->src_fd), descriptor);
}

/// The probe of `weir run --latency` keeps a mount busy for a while, which must not fail the command's own unmount.
int outlasting_probe(FunctionRef<int()> call) {
  constexpr Duration pause = 100ms;
  int result = call();
  for (Duration left = guest::probe_linger + 1s;
       result != 0 && errno == EBUSY && left > 0s && runtimes.any(&guest::Link::is_probed); left -= pause) {
    const timespec time{0, pause.count()};
    system_call(SYS_nanosleep, &time, nullptr);
    result = call();
  }
  return result;
}

/// A redirect changes `path`. One that starts at a descriptor has been redirected when that was opened.
template <class Call>
int on_mount_path(int at, const char*& path, Call call) {
  const bool is_named = is_readable_text(path) && *path != '\0' && (at == AT_FDCWD || *path == '/');
  return static_cast<int>(is_named ? call_implied_on(Op::stat, path, 0, call) : call());
}

}  // namespace

WEIR_WRAP(int, bind, int socket, const void* address, socklen_t size) {
  return on_address(Op::mknod, address, size, [=](auto... where) { return next_bind(socket, where...); });
}
WEIR_WRAP(int, connect, int socket, const void* address, socklen_t size) {
  return on_address(Op::open, address, size, [=](auto... where) { return next_connect(socket, where...); });
}

WEIR_WRAP(int, ioctl, int descriptor, unsigned long request, void* argument) {
  if (needs(Needs::copies)) move_copies_before_ioctl(descriptor, static_cast<uint32_t>(request), argument);
  if (!changes_file(static_cast<uint32_t>(request)) || !needs(Needs::exact_paths))
    return next_ioctl(descriptor, request, argument);
  return static_cast<int>(call_implied(Op::chmod, opened(descriptor), [=](const guest::Location& /*location*/) {
    return next_ioctl(descriptor, request, argument);
  }));
}

WEIR_WRAP(int, inotify_add_watch, int watcher, const char* path, uint32_t mask) {
  const uint32_t flags = (mask & IN_DONT_FOLLOW) != 0 ? AT_SYMLINK_NOFOLLOW : 0;
  return static_cast<int>(
      call_implied_on(Op::stat, path, flags, [&] { return next_inotify_add_watch(watcher, path, mask); }));
}
WEIR_WRAP(int, mount, const char* source, const char* place, const char* type, unsigned long flags, const void* data) {
  const auto call = [&] { return next_mount(source, place, type, flags, data); };
  const auto on_place = [&] {
    return call_implied_on(Op::stat, place, 0,
                           [&] { return (flags & MS_REMOUNT) != 0 ? outlasting_probe(call) : call(); });
  };
  const bool names_source = source != nullptr && (flags & (MS_BIND | MS_MOVE)) != 0;
  return static_cast<int>(names_source ? call_implied_on(Op::stat, source, 0, on_place) : on_place());
}
WEIR_WRAP(int, umount2, const char* place, int flags) {
  const auto call = [&] { return next_umount2(place, flags); };
  return static_cast<int>(call_implied_on(Op::stat, place, 0, [&] { return outlasting_probe(call); }));
}
WEIR_WRAP(int, umount, const char* place) {
  const auto call = [&] { return next_umount(place); };
  return static_cast<int>(call_implied_on(Op::stat, place, 0, [&] { return outlasting_probe(call); }));
}
// mount(8) makes these calls instead, from util-linux 2.39 on.
WEIR_WRAP(int, open_tree, int at, const char* path, unsigned flags) {
  return on_mount_path(at, path, [&] { return next_open_tree(at, path, flags); });
}
WEIR_WRAP(int, move_mount, int from_at, const char* from, int to_at, const char* to, unsigned flags) {
  const auto call = [&] { return next_move_mount(from_at, from, to_at, to, flags); };
  return on_mount_path(from_at, from, [&] { return on_mount_path(to_at, to, call); });
}
WEIR_WRAP(int, fspick, int at, const char* path, unsigned flags) {
  return on_mount_path(at, path, [&] { return next_fspick(at, path, flags); });
}
WEIR_WRAP(int, mount_setattr, int at, const char* path, unsigned flags, void* attributes, size_t size) {
  const auto call = [&] { return next_mount_setattr(at, path, flags, attributes, size); };
  return on_mount_path(at, path, [&] { return outlasting_probe(call); });
}
WEIR_WRAP(int, fsconfig, int context, unsigned command, const char* key, const void* value, int more) {
  // FSCONFIG_CMD_RECONFIGURE.
  constexpr unsigned remounts = 7;
  // A context that has failed cannot be tried again, so all the waiting comes first.
  if (command == remounts) outlasting_probe([] { return static_cast<int>(fail_with(EBUSY)); });
  return next_fsconfig(context, command, key, value, more);
}
WEIR_WRAP(long, pathconf, const char* path, int name) {
  return call_implied_on(Op::statfs, path, 0, [&] { return next_pathconf(path, name); });
}
WEIR_WRAP(int, ftok, const char* path, int project) {
  return static_cast<int>(call_implied_on(Op::stat, path, 0, [&] { return next_ftok(path, project); }));
}
WEIR_WRAP(int, name_to_handle_at, int at, const char* path, void* handle, int* mount, int flags) {
  const auto call = [&](const char* where) { return next_name_to_handle_at(at, where, handle, mount, flags); };
  if (!needs(Needs::exact_paths)) return call(path);
  const Target target = named(at, path).with((flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW);
  return static_cast<int>(call_implied(Op::stat, target, [&](const guest::Location& location) {
    return call(location.actual() != nullptr ? location.actual() : path);
  }));
}

}  // namespace weir::intercept
