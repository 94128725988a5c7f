// A stack that ends in passthrough, over a directory. The daemon asks the stack, and then makes the call itself.
//
// The kernel checks modes and access lists at the door, a daemon that is root makes each call as its caller, and no
// symbolic link is ever followed here. So a caller gains none of the daemon's rights.
#include <dirent.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <weir/text.hpp>

#include "backing_nodes.hpp"
#include "door.hpp"
#include "impersonation.hpp"

namespace weir::fuse_door {
namespace {

using Node = fuse_ino_t;

/// The kernel adds it when it opens a file to run it.
constexpr int to_execute = 0x20;
constexpr mode_t privileges = S_ISUID | S_ISGID;

class BackingDoor final : public Door {
 public:
  BackingDoor(const Wish& wish, std::unique_ptr<DoorEntrance> entrance, Descriptor backing)
      : Door{wish, std::move(entrance)}, nodes{std::move(backing)} {}
  ~BackingDoor() override { unmount(); }
  using Door::mount;

  BackingNodes nodes;
};

struct OpenFile {
  Descriptor descriptor;
  /// For the pages of a mapping, which the kernel writes back in nobody's name.
  Credentials opener;
  std::vector<Listed> entries{};
};

BackingDoor& door_of(fuse_req_t request) { return static_cast<BackingDoor&>(Door::of(request)); }
OpenFile& open_file_of(const fuse_file_info* file) { return *reinterpret_cast<OpenFile*>(file->fh); }
int descriptor_of(const fuse_file_info* file) { return open_file_of(file).descriptor.get(); }
int64_t or_errno(int64_t result) { return result < 0 ? -errno : result; }
/// For the calls that take no descriptor that was opened with O_PATH. It leads to the file itself, even a link.
std::string in_proc(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }
bool is_access_list(std::string_view name) { return name.starts_with("system.posix_acl_"); }

/// One call of the kernel's, about a file or a name in a directory. Its functions return a result or a negated errno.
/// The calls that they are given return a negative number and set errno if they fail.
class Exchange {
 public:
  using Call = std::function<int64_t()>;
  using CallOnFile = std::function<int64_t(int file, Impersonation& rights)>;

  Exchange(fuse_req_t request, Node node, const char* name = nullptr)
      : door{door_of(request)},
        context{*fuse_req_ctx(request)},
        visitor{door.visitor(context.uid, context.gid, context.pid)},
        request_{request},
        node_{node},
        name_{name} {}

  [[nodiscard]] Credentials credentials() const {
    return {context.uid, context.gid, visitor.groups, visitor.capabilities};
  }

  /// `data` is what a write brings.
  int64_t governed(Op op, const Call& call, size_t size = 0, const char* data = nullptr) const {
    if (!visitor.is_allowed && !moves_data(op)) return -EACCES;
    std::string path = door.mount_point + door.nodes.path_of(node_);
    if (name_ != nullptr) path.append("/").append(name_);
    const Request request{.op = op,
                          .size = {size},
                          .path = path,
                          .caller = &visitor.caller,
                          .data = {reinterpret_cast<std::byte*>(const_cast<char*>(data)), data != nullptr ? size : 0}};
    return door.stack->ask(request, [&] { return or_errno(call()); });
  }

  /// `call` is given the node's file: for a name, its directory. That is held while the call waits for a limit.
  int64_t as_caller(Op op, const CallOnFile& call) {
    file = door.nodes.file_of(node_);
    const int64_t result = governed(op, [&]() -> int64_t {
      Impersonation rights{credentials()};
      if ((errno = rights.error()) != 0) return -1;
      // A server that squashes root may show the caller what it hides from the daemon.
      if (!file) file = door.nodes.file_of(node_);
      return file ? call(file->get(), rights) : -1;
    });
    door.nodes.use(node_, file);
    return result;
  }

  /// Finds what the name stands for, or the file that was opened under it, for `answer_with_entry`.
  int look_up(int directory, int opened = -1) {
    found_ = std::make_shared<Descriptor>(opened >= 0 ? ::open(in_proc(opened).c_str(), O_PATH | O_CLOEXEC)
                                                      : ::openat(directory, name_, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    return *found_ ? ::fstat(found_->get(), &entry_.attr) : -1;
  }

  /// `create` is given the directory and the mode, and may return a descriptor of the new file.
  int64_t make(Op op, mode_t mode, const std::function<int(int, mode_t, const Impersonation&)>& create) {
    return as_caller(op, [&](int directory, Impersonation& rights) {
      // A file that stays the daemon's must not run with its rights.
      const mode_t allowed = rights.is_caller() ? mode : mode & ~privileges;
      const int made = rights.set_umask(context.umask) ? create(directory, allowed, rights) : -1;
      if (made < 0 || look_up(directory, op == Op::open ? made : -1) != 0) return -1;
      if (!rights.is_caller()) give_away(directory);
      return 0;
    });
  }

  [[nodiscard]] bool has_failed(int64_t result) const { return fuse_door::has_failed(request_, result); }
  void answer(int64_t result) const { fuse_door::answer(request_, result); }

  void answer_with_entry(int64_t result) {
    if (has_failed(result)) return;
    entry_.ino = door.nodes.remember(node_, name_, found_, entry_.attr);
    if (fuse_reply_entry(request_, &entry_) != 0) door.nodes.forget(entry_.ino, 1);
  }

  /// With a name, the file has just been made.
  void answer_with_open_file(int64_t result, Descriptor opened, fuse_file_info& info) {
    if (has_failed(result)) return;
    const bool is_new = name_ != nullptr;
    const Node node = entry_.ino = is_new ? door.nodes.remember(node_, name_, found_, entry_.attr) : node_;
    door.nodes.use(node, is_new ? found_ : file, 1);
    ++door.open_count;
    info.fh = reinterpret_cast<uint64_t>(new OpenFile{std::move(opened), credentials()});
    keep_appends_whole(info);
    if ((is_new ? fuse_reply_create(request_, &entry_, &info) : fuse_reply_open(request_, &info)) == 0) return;
    close(door, node, &info);
    if (is_new) door.nodes.forget(node, 1);
  }

  static void close(BackingDoor& door, Node node, const fuse_file_info* info) {
    delete &open_file_of(info);
    door.nodes.use(node, nullptr, -1);
    --door.open_count;
  }

  BackingDoor& door;
  const fuse_ctx context;
  const Visitor& visitor;
  BackingNodes::File file;

 private:
  /// For a daemon that may give files away but cannot change its user.
  void give_away(int directory) {
    struct stat status {};
    const bool inherits = ::fstat(directory, &status) == 0 && (status.st_mode & S_ISGID) != 0;
    if (::fchownat(found_->get(), "", context.uid, inherits ? gid_t(-1) : context.gid, AT_EMPTY_PATH) == 0) {
      ::fstat(found_->get(), &entry_.attr);
    }
  }

  fuse_req_t request_;
  Node node_;
  const char* name_;
  BackingNodes::File found_;
  fuse_entry_param entry_{};
};

/// Each write says whether it appends, and the kernel brings buffers that O_DIRECT would refuse.
int flags_behind(const fuse_file_info* file) {
  return (file->flags & ~(O_APPEND | O_DIRECT | O_NOFOLLOW | to_execute)) | O_CLOEXEC;
}

void open_existing(fuse_req_t request, Node node, fuse_file_info* info) {
  Exchange exchange{request, node};
  Descriptor opened;
  const int64_t result = exchange.as_caller(Op::open, [&](int file, Impersonation& rights) {
    const std::string path = in_proc(file);
    const bool executes = (info->flags & to_execute) != 0;
    if (executes && ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0) return -1;
    int descriptor = ::open(path.c_str(), flags_behind(info));
    // An append-only file can be opened no other way, and cannot be mapped for writing.
    if (descriptor < 0 && errno == EPERM && (info->flags & O_APPEND) != 0) {
      descriptor = ::open(path.c_str(), flags_behind(info) | O_APPEND);
    }
    // The kernel reads a program that its caller may only run.
    if (descriptor < 0 && executes && errno == EACCES) {
      rights.end();
      descriptor = ::open(path.c_str(), flags_behind(info));
    }
    opened = Descriptor{descriptor};
    return std::min(descriptor, 0);
  });
  exchange.answer_with_open_file(result, std::move(opened), *info);
}

void open_new(fuse_req_t request, Node parent, const char* name, mode_t mode, fuse_file_info* info) {
  Exchange exchange{request, parent, name};
  Descriptor opened;
  const int64_t result = exchange.make(Op::open, mode, [&](int directory, mode_t allowed, const Impersonation& rights) {
    // The kernel has checked no right to a file that has appeared since it looked. It looks again after ESTALE.
    const int flags = flags_behind(info) | O_CREAT | O_NOFOLLOW | O_NONBLOCK | (rights.is_caller() ? 0 : O_EXCL);
    opened = Descriptor{::openat(directory, name, flags, allowed)};
    if (!opened && errno == EEXIST && (info->flags & O_EXCL) == 0) errno = ESTALE;
    return opened.get();
  });
  exchange.answer_with_open_file(result, std::move(opened), *info);
}

/// What a read brings is known only afterwards, so a module that reads data is shown it in a second request.
void read_file(fuse_req_t request, Node node, size_t size, off_t offset, fuse_file_info* file) {
  const Exchange exchange{request, node};
  // The size alone: NFS flushes a file whose times are asked for.
  if (struct statx status{}; ::statx(descriptor_of(file), "", AT_EMPTY_PATH, STATX_SIZE, &status) == 0) {
    size = std::min<size_t>(size, std::max<off_t>(static_cast<off_t>(status.stx_size) - offset, 0));
  }
  auto* bytes = reinterpret_cast<char*>(thread_buffer(size).data());
  const auto read = [&] { return ::pread(descriptor_of(file), bytes, size, offset); };
  int64_t moved = 0;
  if (size > 0) moved = exchange.door.reads_data ? or_errno(read()) : exchange.governed(Op::read, read, size);
  if (moved > 0 && exchange.door.reads_data) {
    moved = exchange.governed(
        Op::read, [moved] { return moved; }, static_cast<size_t>(moved), bytes);
  }
  if (!exchange.has_failed(moved)) fuse_reply_buf(request, bytes, std::min(size, static_cast<size_t>(moved)));
}

void write_file(fuse_req_t request, Node node, const char* bytes, size_t size, off_t offset, fuse_file_info* file) {
  const Exchange exchange{request, node};
  const auto write = [&]() -> int64_t {
    const Impersonation rights{file->writepage != 0 ? open_file_of(file).opener : exchange.credentials()};
    const iovec part{const_cast<char*>(bytes), size};
    if ((errno = rights.error()) != 0) return -1;
    return ::pwritev2(descriptor_of(file), &part, 1, offset, appends(*file) ? RWF_APPEND : 0);
  };
  const int64_t moved = exchange.governed(Op::write, write, size, bytes);
  if (!exchange.has_failed(moved)) fuse_reply_write(request, static_cast<size_t>(moved));
}

int list_directory(OpenFile& directory) {
  const int descriptor = directory.descriptor.get();
  const std::span room = thread_buffer((64_KiB).count);
  directory.entries.clear();
  for (ssize_t size = ::lseek(descriptor, 0, SEEK_SET); size >= 0;) {
    size = ::getdents64(descriptor, room.data(), room.size());
    if (size == 0) return 0;
    for (ssize_t at = 0; at < size;) {
      const auto& entry = reinterpret_cast<const dirent64&>(room[static_cast<size_t>(at)]);
      directory.entries.push_back({entry.d_name, entry.d_ino, entry.d_type});
      at += entry.d_reclen;
    }
  }
  directory.entries.clear();
  return -1;
}

void remove_name(fuse_req_t request, Op op, Node parent, const char* name) {
  Exchange exchange{request, parent, name};
  exchange.answer(exchange.as_caller(op, [&](int directory, Impersonation& /*rights*/) {
    struct stat status {};
    if (::fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return -1;
    exchange.door.nodes.let_go(status);
    if (::unlinkat(directory, name, op == Op::rmdir ? AT_REMOVEDIR : 0) != 0) return -1;
    exchange.door.nodes.note_unlinked(status);
    return 0;
  }));
}

void rename_file(fuse_req_t request, Node parent, const char* name, Node new_parent, const char* new_name,
                 unsigned flags) {
  Exchange exchange{request, parent, name};
  BackingNodes& nodes = exchange.door.nodes;
  BackingNodes::File to = nodes.file_of(new_parent);
  exchange.answer(exchange.as_caller(Op::rename, [&](int from, Impersonation& /*rights*/) {
    struct stat moved {};
    struct stat other {};
    if (!to) to = nodes.file_of(new_parent);
    if (!to || ::fstatat(from, name, &moved, AT_SYMLINK_NOFOLLOW) != 0) return -1;
    const bool has_other = ::fstatat(to->get(), new_name, &other, AT_SYMLINK_NOFOLLOW) == 0;
    if (::renameat2(from, name, to->get(), new_name, flags) != 0) return -1;
    nodes.note_renamed(moved, new_parent, new_name);
    if (has_other) flags == RENAME_EXCHANGE ? nodes.note_renamed(other, parent, name) : nodes.note_unlinked(other);
    return 0;
  }));
}

int change_mode(int file, mode_t mode, Impersonation& rights, uid_t caller) {
  if (::chmod(in_proc(file).c_str(), mode & ALLPERMS) == 0) return 0;
  // Before somebody else writes to a set-user-id file, the kernel takes those bits away in that caller's name.
  struct stat status {};
  if (errno != EPERM || ::fstat(file, &status) != 0 || caller == 0 || caller == status.st_uid) return -1;
  if ((mode & ~status.st_mode & ALLPERMS) != 0 || (status.st_mode & ~mode & ALLPERMS & ~privileges) != 0) return -1;
  rights.end();
  // If the daemon may not either, it has no right to keep them through the write.
  ::chmod(in_proc(file).c_str(), mode & ALLPERMS);
  return 0;
}

void set_attributes(fuse_req_t request, Node node, struct stat* wanted, int which, fuse_file_info* info) {
  Exchange exchange{request, node};
  const auto has = [which](int bits) { return (which & bits) != 0; };
  struct stat status {};
  int64_t result = 0;
  const auto change = [&](Op op, const Exchange::CallOnFile& call) {
    if (result != 0) return;
    result = exchange.as_caller(
        op, [&](int file, Impersonation& rights) { return call(file, rights) == 0 ? ::fstat(file, &status) : -1; });
  };
  if (has(FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) {
    change(Op::chown, [&](int file, Impersonation& /*rights*/) {
      return ::fchownat(file, "", has(FUSE_SET_ATTR_UID) ? wanted->st_uid : uid_t(-1),
                        has(FUSE_SET_ATTR_GID) ? wanted->st_gid : gid_t(-1), AT_EMPTY_PATH);
    });
  }
  if (has(FUSE_SET_ATTR_MODE)) {
    change(Op::chmod, [&](int file, Impersonation& rights) {
      return change_mode(file, wanted->st_mode, rights, exchange.context.uid);
    });
  }
  if (has(FUSE_SET_ATTR_SIZE)) {
    change(Op::truncate, [&](int file, Impersonation& /*rights*/) {
      return info != nullptr ? ::ftruncate(descriptor_of(info), wanted->st_size)
                             : ::truncate(in_proc(file).c_str(), wanted->st_size);
    });
  } else if (has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) {
    const auto time = [&](int is_set, int is_now, const timespec& given) {
      return has(is_set) && !has(is_now) ? given : timespec{0, has(is_now) ? UTIME_NOW : UTIME_OMIT};
    };
    const std::array times{time(FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
                           time(FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim)};
    change(Op::utime,
           [&](int file, Impersonation& /*rights*/) { return ::utimensat(file, "", times.data(), AT_EMPTY_PATH); });
  }
  if (status.st_mode == 0) change(Op::stat, [](int /*file*/, Impersonation& /*rights*/) { return 0; });
  if (!exchange.has_failed(result)) fuse_reply_attr(request, &status, 0);
}

void get_attribute(fuse_req_t request, Node node, const char* name, size_t size) {
  // The kernel asks for this before each write, and a nosuid mount has no use for it.
  if (name != nullptr && std::string_view{name} == "security.capability") return answer(request, -ENODATA);
  Exchange exchange{request, node};
  auto* room = reinterpret_cast<char*>(thread_buffer(size).data());
  const auto get = [&](int file) {
    const std::string path = in_proc(file);
    return name != nullptr ? ::getxattr(path.c_str(), name, room, size) : ::listxattr(path.c_str(), room, size);
  };
  int64_t result = -EACCES;
  if (name == nullptr || !is_access_list(name)) {
    result = exchange.as_caller(Op::xattr, [&](int file, Impersonation& /*rights*/) { return get(file); });
  } else if (exchange.visitor.is_allowed) {
    // The kernel asks for its own checks, so no limit is charged. It would fail them where there can be no list.
    const BackingNodes::File file = exchange.door.nodes.file_of(node);
    result = or_errno(file ? get(file->get()) : -1);
    if (result == -EOPNOTSUPP) result = -ENODATA;
  }
  if (exchange.has_failed(result)) return;
  size > 0 ? fuse_reply_buf(request, room, static_cast<size_t>(result))
           : fuse_reply_xattr(request, static_cast<size_t>(result));
}

void change_attribute(fuse_req_t request, Node node, const char* name, const std::function<int(const char*)>& call) {
  Exchange exchange{request, node};
  exchange.answer(exchange.as_caller(Op::xattr, [&](int file, Impersonation& rights) {
    // The kernel checks the caller's right to the others only in part.
    const bool is_checked = rights.is_caller() || std::string_view{name}.starts_with("user.") || is_access_list(name);
    errno = EOPNOTSUPP;
    return is_checked ? call(in_proc(file).c_str()) : -1;
  }));
}

void add_names(fuse_lowlevel_ops& all) {
  all.lookup = [](fuse_req_t request, Node parent, const char* name) {
    Exchange exchange{request, parent, name};
    exchange.answer_with_entry(
        exchange.as_caller(Op::stat, [&](int at, Impersonation& /*rights*/) { return exchange.look_up(at); }));
  };
  all.forget = [](fuse_req_t request, Node node, uint64_t references) {
    door_of(request).nodes.forget(node, references);
    fuse_reply_none(request);
  };
  all.readlink = [](fuse_req_t request, Node node) {
    Exchange exchange{request, node};
    std::array<char, PATH_MAX + 1> text{};
    const auto read = [&](int file, Impersonation& /*rights*/) {
      return ::readlinkat(file, "", text.data(), PATH_MAX);
    };
    if (!exchange.has_failed(exchange.as_caller(Op::readlink, read))) fuse_reply_readlink(request, text.data());
  };
  all.mknod = [](fuse_req_t request, Node parent, const char* name, mode_t mode, dev_t device) {
    Exchange exchange{request, parent, name};
    exchange.answer_with_entry(exchange.make(Op::mknod, mode, [&](int at, mode_t allowed, auto& /*rights*/) {
      return ::mknodat(at, name, allowed, device);
    }));
  };
  all.mkdir = [](fuse_req_t request, Node parent, const char* name, mode_t mode) {
    Exchange exchange{request, parent, name};
    exchange.answer_with_entry(exchange.make(
        Op::mkdir, mode, [&](int at, mode_t allowed, auto& /*rights*/) { return ::mkdirat(at, name, allowed); }));
  };
  all.symlink = [](fuse_req_t request, const char* text, Node parent, const char* name) {
    Exchange exchange{request, parent, name};
    exchange.answer_with_entry(exchange.make(
        Op::symlink, 0, [&](int at, mode_t /*mode*/, auto& /*rights*/) { return ::symlinkat(text, at, name); }));
  };
  all.link = [](fuse_req_t request, Node node, Node parent, const char* name) {
    Exchange exchange{request, parent, name};
    BackingNodes::File file = exchange.door.nodes.file_of(node);
    exchange.answer_with_entry(exchange.as_caller(Op::link, [&](int at, Impersonation& /*rights*/) {
      if (!file) file = exchange.door.nodes.file_of(node);
      const bool is_linked = file && ::linkat(AT_FDCWD, in_proc(file->get()).c_str(), at, name, AT_SYMLINK_FOLLOW) == 0;
      return is_linked ? exchange.look_up(at) : -1;
    }));
  };
  all.unlink = [](fuse_req_t request, Node at, const char* name) { remove_name(request, Op::unlink, at, name); };
  all.rmdir = [](fuse_req_t request, Node at, const char* name) { remove_name(request, Op::rmdir, at, name); };
  all.rename = rename_file;
}

void add_attributes(fuse_lowlevel_ops& all) {
  all.getattr = [](fuse_req_t request, Node node, fuse_file_info* info) {
    Exchange exchange{request, node};
    struct stat status {};
    const auto examine = [&](int file, Impersonation& /*rights*/) { return ::fstat(file, &status); };
    // With an open file, the kernel asks for its own sake, before reads.
    const int64_t result =
        info != nullptr ? or_errno(::fstat(descriptor_of(info), &status)) : exchange.as_caller(Op::stat, examine);
    if (!exchange.has_failed(result)) fuse_reply_attr(request, &status, 0);
  };
  all.setattr = set_attributes;
  all.statfs = [](fuse_req_t request, Node node) {
    Exchange exchange{request, node};
    struct statvfs space {};
    const auto measure = [&](int file, Impersonation& /*rights*/) { return ::fstatvfs(file, &space); };
    if (!exchange.has_failed(exchange.as_caller(Op::statfs, measure))) fuse_reply_statfs(request, &space);
  };
  all.getxattr = get_attribute;
  all.listxattr = [](fuse_req_t request, Node node, size_t size) { get_attribute(request, node, nullptr, size); };
  all.setxattr = [](fuse_req_t request, Node node, const char* name, const char* value, size_t size, int flags) {
    change_attribute(request, node, name, [&](const char* path) { return ::setxattr(path, name, value, size, flags); });
  };
  all.removexattr = [](fuse_req_t request, Node node, const char* name) {
    change_attribute(request, node, name, [&](const char* path) { return ::removexattr(path, name); });
  };
}

void add_open_files(fuse_lowlevel_ops& all) {
  all.init = [](void* /*door*/, fuse_conn_info* connection) {
    connection->want &= ~unsigned{FUSE_CAP_HANDLE_KILLPRIV};
    connection->want |= connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK);
  };
  all.open = all.opendir = open_existing;
  all.create = open_new;
  all.read = read_file;
  all.write = write_file;
  // NFS reports a failed write, such as one over a quota, at any close of the file.
  all.flush = [](fuse_req_t request, Node /*node*/, fuse_file_info* file) {
    const int copy = ::fcntl(descriptor_of(file), F_DUPFD_CLOEXEC, 0);
    answer(request, or_errno(copy >= 0 ? ::close(copy) : ::fdatasync(descriptor_of(file))));
  };
  all.release = all.releasedir = [](fuse_req_t request, Node node, fuse_file_info* file) {
    Exchange::close(door_of(request), node, file);
    answer(request, 0);
  };
  all.fsync = all.fsyncdir = [](fuse_req_t request, Node node, int only_data, fuse_file_info* file) {
    const Exchange exchange{request, node};
    exchange.answer(
        exchange.governed(Op::sync, [&] { return (only_data != 0 ? ::fdatasync : ::fsync)(descriptor_of(file)); }));
  };
  all.readdir = [](fuse_req_t request, Node node, size_t size, off_t offset, fuse_file_info* file) {
    const Exchange exchange{request, node};
    OpenFile& directory = open_file_of(file);
    const bool is_listed = offset != 0 && !directory.entries.empty();
    if (is_listed || !exchange.has_failed(exchange.governed(Op::readdir, [&] { return list_directory(directory); }))) {
      answer_with_entries(request, directory.entries, size, offset);
    }
  };
  all.fallocate = [](fuse_req_t request, Node node, int mode, off_t offset, off_t size, fuse_file_info* info) {
    Exchange exchange{request, node};
    exchange.answer(exchange.as_caller(Op::fallocate, [&](int /*file*/, Impersonation& /*rights*/) {
      return ::fallocate(descriptor_of(info), mode, offset, size);
    }));
  };
  all.lseek = [](fuse_req_t request, Node /*node*/, off_t offset, int whence, fuse_file_info* file) {
    const int64_t found = or_errno(::lseek(descriptor_of(file), offset, whence));
    if (!has_failed(request, found)) fuse_reply_lseek(request, found);
  };
}

}  // namespace

Result<std::unique_ptr<VfsDoor>> serve_backing(const VfsDoor::Wish& wish, std::unique_ptr<DoorEntrance> entrance) {
  Descriptor backing{::open(wish.backing.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!backing) return system_failure("cannot open the backing directory " + in_quotes(wish.backing));
  if (wish.path.starts_with(wish.backing + '/')) return fail("the mount point lies within its backing directory");
  fuse_lowlevel_ops operations{};
  add_names(operations);
  add_attributes(operations);
  add_open_files(operations);
  auto door = std::make_unique<BackingDoor>(wish, std::move(entrance), std::move(backing));
  WEIR_TRY(door->mount(wish, {"default_permissions"}, operations));
  return door;
}

}  // namespace weir::fuse_door
