// A stack that ends in passthrough, over a directory. The daemon asks the stack, and then makes the call itself.
// The kernel checks modes, and no symbolic link is ever followed here, so a caller gains none of the daemon's rights.
#include <dirent.h>
#include <fuse.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <weir/text.hpp>

#include "door.hpp"
#include "runtime/base/descriptor.hpp"

namespace weir::fuse_door {
namespace {

class BackingDoor final : public Door {
 public:
  BackingDoor(const Wish& wish, std::unique_ptr<Entrance> entrance)
      : Door{wish, std::move(entrance)}, backing{::open(wish.backing.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)} {}
  ~BackingDoor() override {
    unmount();
    if (library_ != nullptr) fuse_destroy(library_);
  }

  Result<> open(const Wish& wish, const fuse_operations& operations) {
    if (!backing) return system_failure("cannot open the backing directory " + in_quotes(wish.backing));
    if (wish.path.starts_with(wish.backing + '/')) return fail("the mount point lies within its backing directory");
    return mount(wish, ",default_permissions", [&](fuse_args* arguments) {
      library_ = fuse_new(arguments, &operations, sizeof operations, this);
      return library_ != nullptr ? fuse_get_session(library_) : nullptr;
    });
  }

  const Descriptor backing;

 private:
  fuse* library_ = nullptr;
};

BackingDoor& door() { return *static_cast<BackingDoor*>(fuse_get_context()->private_data); }

int64_t or_errno(int64_t result) { return result < 0 ? -errno : result; }
int descriptor_of(const fuse_file_info* file) { return static_cast<int>(file->fh); }

/// A name in a directory that was reached through no link.
struct Name {
  explicit Name(std::string_view path) {
    const size_t slash = path.rfind('/');
    const open_how how{O_PATH | O_DIRECTORY | O_CLOEXEC, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    const std::string parent = '.' + std::string{path.substr(0, slash)};
    directory =
        Descriptor{static_cast<int>(::syscall(SYS_openat2, door().backing.get(), parent.c_str(), &how, sizeof how))};
    name = path.size() > 1 ? path.data() + slash + 1 : ".";
  }

  /// For the calls that have no form with a directory.
  [[nodiscard]] std::string in_proc() const { return "/proc/self/fd/" + std::to_string(directory.get()) + '/' + name; }

  Descriptor directory;
  const char* name;
};

/// `call` returns a negative number and sets errno if it fails. `data` is what a write brings.
int governed(Op op, const char* path, const std::function<int64_t()>& call, size_t size = 0,
             const char* data = nullptr) {
  const fuse_context& context = *fuse_get_context();
  const Visitor& visitor = door().visitor(context.uid, context.gid, context.pid);
  if (!visitor.is_allowed && !moves_data(op)) return -EACCES;
  const std::string whole_path = door().mount_point + (path != nullptr ? path : "");
  const Request request{.op = op,
                        .size = {size},
                        .path = whole_path,
                        .caller = &visitor.caller,
                        .data = {reinterpret_cast<std::byte*>(const_cast<char*>(data)), data != nullptr ? size : 0}};
  return static_cast<int>(door().stack->ask(request, [&] { return or_errno(call()); }));
}

int on_name(Op op, const char* path, const std::function<int64_t(const Name&)>& call) {
  return governed(op, path, [&]() -> int64_t {
    const Name name{path};
    return name.directory ? call(name) : -1;
  });
}

/// What was made belongs to the caller, and has the mode that it asked for whatever the daemon's umask is.
int hand_over(int made, const Name& name, std::optional<mode_t> mode, int descriptor = -1) {
  struct stat directory {};
  if (made < 0 || ::fstat(name.directory.get(), &directory) != 0) return made;
  const fuse_context& context = *fuse_get_context();
  const bool inherits = (directory.st_mode & S_ISGID) != 0;
  const Descriptor found{descriptor >= 0 ? -1
                                         : ::openat(name.directory.get(), name.name, O_PATH | O_NOFOLLOW | O_CLOEXEC)};
  const int file = descriptor >= 0 ? descriptor : found.get();
  std::ignore = ::fchownat(file, "", context.uid, inherits ? static_cast<gid_t>(-1) : context.gid, AT_EMPTY_PATH);
  const mode_t inherited = inherits && mode && S_ISDIR(*mode) ? S_ISGID : 0;
  if (mode) ::chmod(("/proc/self/fd/" + std::to_string(file)).c_str(), (*mode & (ACCESSPERMS | S_ISVTX)) | inherited);
  return made;
}

/// The kernel says where each write goes, appends too, and brings buffers that O_DIRECT would refuse.
int open_file(const char* path, fuse_file_info* file, std::optional<mode_t> mode) {
  return on_name(Op::open, path, [&](const Name& name) {
    const int flags =
        (file->flags & ~(O_APPEND | O_DIRECT)) | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK | (mode ? O_EXCL : 0);
    const int descriptor = ::openat(name.directory.get(), name.name, flags, 0600);
    if (descriptor < 0) return -1;
    if (mode) hand_over(0, name, mode, descriptor);
    file->fh = static_cast<uint64_t>(descriptor);
    ++door().open_count;
    return 0;
  });
}

int close_file(const char* /*path*/, fuse_file_info* file) {
  --door().open_count;
  return ::close(descriptor_of(file));
}

int sync_file(const char* path, int only_data, fuse_file_info* file) {
  return governed(Op::sync, path, [&] { return (only_data != 0 ? ::fdatasync : ::fsync)(descriptor_of(file)); });
}

/// What a read brings is known only afterwards, so a module that reads data is shown it in a second request.
int read_file(const char* path, char* bytes, size_t size, off_t offset, fuse_file_info* file) {
  struct stat status {};
  if (::fstat(descriptor_of(file), &status) == 0)
    size = std::min<size_t>(size, std::max<off_t>(status.st_size - offset, 0));
  if (size == 0) return 0;
  if (!door().reads_data)
    return governed(
        Op::read, path, [&] { return ::pread(descriptor_of(file), bytes, size, offset); }, size);
  const int64_t read = or_errno(::pread(descriptor_of(file), bytes, size, offset));
  return read <= 0 ? static_cast<int>(read)
                   : governed(
                         Op::read, path, [&] { return read; }, static_cast<size_t>(read), bytes);
}

int read_directory(const char* path, void* buffer, fuse_fill_dir_t fill, off_t /*offset*/, fuse_file_info* file,
                   fuse_readdir_flags /*flags*/) {
  return governed(Op::readdir, path, [&] {
    DIR* stream = ::fdopendir(::openat(descriptor_of(file), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (stream == nullptr) return -1;
    while (const dirent* entry = ::readdir(stream)) {
      struct stat status {};
      status.st_ino = entry->d_ino;
      status.st_mode = DTTOIF(entry->d_type);
      if (fill(buffer, entry->d_name, &status, 0, {}) != 0) break;
    }
    return ::closedir(stream);
  });
}

void add_names(fuse_operations& all) {
  all.readlink = [](const char* path, char* text, size_t size) {
    return on_name(Op::readlink, path, [&](const Name& at) {
      const ssize_t length = ::readlinkat(at.directory.get(), at.name, text, size - 1);
      if (length >= 0) text[length] = '\0';
      return std::min<ssize_t>(length, 0);
    });
  };
  all.mknod = [](const char* path, mode_t mode, dev_t device) {
    return on_name(Op::mknod, path, [&](const Name& at) {
      return hand_over(::mknodat(at.directory.get(), at.name, mode & S_IFMT, device), at, mode);
    });
  };
  all.mkdir = [](const char* path, mode_t mode) {
    return on_name(Op::mkdir, path, [&](const Name& at) {
      return hand_over(::mkdirat(at.directory.get(), at.name, 0700), at, mode | S_IFDIR);
    });
  };
  all.symlink = [](const char* text, const char* path) {
    return on_name(Op::symlink, path,
                   [&](const Name& at) { return hand_over(::symlinkat(text, at.directory.get(), at.name), at, {}); });
  };
  all.unlink = [](const char* path) {
    return on_name(Op::unlink, path, [](const Name& at) { return ::unlinkat(at.directory.get(), at.name, 0); });
  };
  all.rmdir = [](const char* path) {
    return on_name(Op::rmdir, path,
                   [](const Name& at) { return ::unlinkat(at.directory.get(), at.name, AT_REMOVEDIR); });
  };
  all.rename = [](const char* path, const char* new_path, unsigned flags) {
    return on_name(Op::rename, path, [&](const Name& at) {
      const Name to{new_path};
      return to.directory ? ::renameat2(at.directory.get(), at.name, to.directory.get(), to.name, flags) : -1;
    });
  };
  all.link = [](const char* path, const char* new_path) {
    return on_name(Op::link, new_path, [&](const Name& to) {
      const Name at{path};
      return at.directory ? ::linkat(at.directory.get(), at.name, to.directory.get(), to.name, 0) : -1;
    });
  };
}

void add_attributes(fuse_operations& all) {
  all.getattr = [](const char* path, struct stat* status, fuse_file_info* file) {
    // The kernel asks this for its own sake, before reads.
    if (file != nullptr) return static_cast<int>(or_errno(::fstat(descriptor_of(file), status)));
    return on_name(Op::stat, path,
                   [&](const Name& at) { return ::fstatat(at.directory.get(), at.name, status, AT_SYMLINK_NOFOLLOW); });
  };
  all.chmod = [](const char* path, mode_t mode, fuse_file_info* /*file*/) {
    return on_name(Op::chmod, path,
                   [&](const Name& at) { return ::fchmodat(at.directory.get(), at.name, mode, AT_SYMLINK_NOFOLLOW); });
  };
  all.chown = [](const char* path, uid_t user, gid_t group, fuse_file_info* /*file*/) {
    return on_name(Op::chown, path, [&](const Name& at) {
      return ::fchownat(at.directory.get(), at.name, user, group, AT_SYMLINK_NOFOLLOW);
    });
  };
  all.utimens = [](const char* path, const timespec* times, fuse_file_info* /*file*/) {
    return on_name(Op::utime, path, [&](const Name& at) {
      return ::utimensat(at.directory.get(), at.name, times, AT_SYMLINK_NOFOLLOW);
    });
  };
  all.truncate = [](const char* path, off_t size, fuse_file_info* file) {
    if (file != nullptr) return governed(Op::truncate, path, [&] { return ::ftruncate(descriptor_of(file), size); });
    return on_name(Op::truncate, path, [&](const Name& at) {
      const Descriptor opened{::openat(at.directory.get(), at.name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
      return opened ? ::ftruncate(opened.get(), size) : -1;
    });
  };
  all.statfs = [](const char* path, struct statvfs* space) {
    return governed(Op::statfs, path, [&] { return ::fstatvfs(door().backing.get(), space); });
  };
  all.getxattr = [](const char* path, const char* name, char* value, size_t size) {
    // The kernel asks for this before each write, and a nosuid mount has no use for it.
    if (std::string_view{name} == "security.capability") return -ENODATA;
    return on_name(Op::xattr, path,
                   [&](const Name& at) { return ::lgetxattr(at.in_proc().c_str(), name, value, size); });
  };
  all.setxattr = [](const char* path, const char* name, const char* value, size_t size, int flags) {
    // The kernel checks the caller's right to the others only in part.
    if (!std::string_view{name}.starts_with("user.") && fuse_get_context()->uid != 0) return -EOPNOTSUPP;
    return on_name(Op::xattr, path,
                   [&](const Name& at) { return ::lsetxattr(at.in_proc().c_str(), name, value, size, flags); });
  };
  all.listxattr = [](const char* path, char* names, size_t size) {
    return on_name(Op::xattr, path, [&](const Name& at) { return ::llistxattr(at.in_proc().c_str(), names, size); });
  };
  all.removexattr = [](const char* path, const char* name) {
    if (!std::string_view{name}.starts_with("user.") && fuse_get_context()->uid != 0) return -EOPNOTSUPP;
    return on_name(Op::xattr, path, [&](const Name& at) { return ::lremovexattr(at.in_proc().c_str(), name); });
  };
}

void add_open_files(fuse_operations& all) {
  all.init = [](fuse_conn_info* connection, fuse_config* settings) {
    // Root's writes would keep a setuid bit that the caller's must clear.
    connection->want &= ~unsigned{FUSE_CAP_HANDLE_KILLPRIV};
    settings->use_ino = 1;
    settings->entry_timeout = settings->attr_timeout = settings->negative_timeout = 0;
    return fuse_get_context()->private_data;
  };
  all.open = all.opendir = [](const char* path, fuse_file_info* file) { return open_file(path, file, {}); };
  all.create = [](const char* path, mode_t mode, fuse_file_info* file) { return open_file(path, file, mode); };
  all.release = all.releasedir = close_file;
  all.fsync = all.fsyncdir = sync_file;
  all.readdir = read_directory;
  all.read = read_file;
  all.write = [](const char* path, const char* bytes, size_t size, off_t offset, fuse_file_info* file) {
    return governed(
        Op::write, path, [&] { return ::pwrite(descriptor_of(file), bytes, size, offset); }, size, bytes);
  };
  all.fallocate = [](const char* path, int mode, off_t offset, off_t size, fuse_file_info* file) {
    return governed(Op::fallocate, path, [&] { return ::fallocate(descriptor_of(file), mode, offset, size); });
  };
  all.lseek = [](const char* /*path*/, off_t offset, int whence, fuse_file_info* file) {
    return or_errno(::lseek(descriptor_of(file), offset, whence));
  };
}

}  // namespace

Result<std::unique_ptr<VfsDoor>> serve_backing(const VfsDoor::Wish& wish, std::unique_ptr<Entrance> entrance) {
  fuse_operations operations{};
  add_names(operations);
  add_attributes(operations);
  add_open_files(operations);
  auto door = std::make_unique<BackingDoor>(wish, std::move(entrance));
  WEIR_TRY(door->open(wish, operations));
  return door;
}

}  // namespace weir::fuse_door
