// The FUSE door to a backing directory. The daemon asks a passthrough stack for permission, then makes the call itself.
//
// A caller gains none of the daemon's rights: the kernel checks modes and access lists at the mount, a root daemon
// makes each call with the caller's credentials, and this code never follows a symbolic link.
#include <dirent.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "backing_exchange.hpp"
#include "base/messages.hpp"

namespace weir::fuse_door {
namespace {

using namespace backing;

/// The kernel adds this flag when it opens a file to execute it.
constexpr int to_execute = 0x20;

bool is_access_list(std::string_view name) { return name.starts_with("system.posix_acl_"); }

/// Drops O_APPEND, since each write says whether it appends, and O_DIRECT, which would refuse the kernel's buffers.
int backing_flags(const fuse_file_info* file) {
  return (file->flags & ~(O_APPEND | O_DIRECT | O_NOFOLLOW | to_execute)) | O_CLOEXEC;
}

uint32_t open_flags(const fuse_file_info* file) {
  return static_cast<uint32_t>(file->flags & ~to_execute) & call_flag::kernel_flags;
}

void open_existing(fuse_req_t request, Node node, fuse_file_info* info) {
  Exchange exchange{request, node};
  Descriptor opened;
  const int64_t result = exchange.with(open_flags(info)).as_caller(Op::open, [&](int file, Impersonation& rights) {
    const std::string path = link_in_proc(file);
    const bool executes = (info->flags & to_execute) != 0;
    if (executes && ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0) return -1;
    std::optional<PageCache::OwnChange> truncation;
    if ((info->flags & O_TRUNC) != 0) truncation.emplace(exchange.door.pages, node, file);
    int descriptor = ::open(path.c_str(), backing_flags(info));
    // An append-only file can be opened only with O_APPEND. That is safe, since it cannot be mapped for writing.
    if (descriptor < 0 && errno == EPERM && (info->flags & O_APPEND) != 0) {
      descriptor = ::open(path.c_str(), backing_flags(info) | O_APPEND);
    }
    // The kernel must read a program that the caller may execute but not read, so open it as the daemon.
    if (descriptor < 0 && executes && errno == EACCES) {
      rights.end();
      descriptor = ::open(path.c_str(), backing_flags(info));
    }
    opened = Descriptor{descriptor};
    return std::min(descriptor, 0);
  });
  exchange.answer_with_open_file(result, std::move(opened), *info);
}

void open_new(fuse_req_t request, Node parent, const char* name, mode_t mode, fuse_file_info* info) {
  Exchange exchange{request, parent, name};
  Descriptor opened;
  const int64_t result = exchange.with(open_flags(info) | O_CREAT)
                             .make(Op::open, mode, [&](int directory, mode_t allowed, const Impersonation& rights) {
                               // If the file has appeared since the kernel's lookup, the kernel has not checked the
                               // caller's rights to the file. ESTALE makes the kernel repeat the lookup.
                               const int flags = backing_flags(info) | O_CREAT | O_NOFOLLOW | O_NONBLOCK |
                                                 (rights.is_caller() ? 0 : O_EXCL);
                               opened = Descriptor{::openat(directory, name, flags, allowed)};
                               if (!opened && errno == EEXIST && (info->flags & O_EXCL) == 0) errno = ESTALE;
                               return opened.get();
                             });
  exchange.answer_with_open_file(result, std::move(opened), *info);
}

/// A read's data exists only after the read. So if a module inspects data, read first and then ask the stack.
void read_file(fuse_req_t request, Node node, size_t size, off_t offset, fuse_file_info* file) {
  Exchange exchange{request, node};
  exchange.with(call_flag::on_descriptor, 0, offset);
  // Ask only for the size: NFS flushes a file when its times are requested.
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
  Exchange exchange{request, node};
  const auto write = [&]() -> int64_t {
    const Impersonation rights{file->writepage != 0 ? open_file_of(file).opener : exchange.credentials()};
    const iovec part{const_cast<char*>(bytes), size};
    if ((errno = rights.error()) != 0) return -1;
    const PageCache::OwnChange change{exchange.door.pages, node, descriptor_of(file)};
    return ::pwritev2(descriptor_of(file), &part, 1, offset, appends(*file) ? RWF_APPEND : 0);
  };
  const int64_t moved = exchange.with(call_flag::on_descriptor, 0, offset).governed(Op::write, write, size, bytes);
  if (!exchange.has_failed(moved)) fuse_reply_write(request, static_cast<size_t>(moved));
}

void add_entries(OpenFile& directory, std::span<const std::byte> batch) {
  for (size_t at = 0; at < batch.size();) {
    const auto& entry = reinterpret_cast<const dirent64&>(batch[at]);
    directory.entries.push_back({entry.d_name, entry.d_ino, entry.d_type});
    at += entry.d_reclen;
  }
}

int list_directory(OpenFile& directory) {
  const int descriptor = directory.descriptor.get();
  const std::span room = thread_buffer((64_KiB).count);
  directory.entries.clear();
  for (ssize_t size = ::lseek(descriptor, 0, SEEK_SET); size >= 0;) {
    size = ::syscall(SYS_getdents64, descriptor, room.data(), room.size());
    if (size == 0) return 0;
    if (size > 0) add_entries(directory, room.first(static_cast<size_t>(size)));
  }
  directory.entries.clear();
  return -1;
}

/// A module that answers gives a batch at a time.
int64_t find_entries(Exchange& exchange, OpenFile& directory) {
  exchange.take_answer();
  directory.entries.clear();
  for (int64_t offset = 0;;) {
    exchange.answered.reset();
    const int64_t result = exchange.with(call_flag::on_descriptor, 0, offset).governed(Op::readdir, [&] {
      return list_directory(directory);
    });
    if (!exchange.answered) return result;
    const std::span room = thread_buffer(exchange.answered->size() + sizeof(dirent64));
    const guest::Delivery batch = guest::deliver(*exchange.answered, guest::AnswerForm::entries, room);
    if (batch.next <= offset) return std::min<int64_t>(batch.result, 0);
    add_entries(directory, room.first(batch.size));
    offset = batch.next;
  }
}

void remove_name(fuse_req_t request, Op op, Node parent, const char* name) {
  Exchange exchange{request, parent, name};
  exchange.answer(exchange.as_caller(op, [&](int directory, Impersonation& /*rights*/) {
    struct stat status {};
    if (::fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return -1;
    exchange.door.nodes.release_before_unlink(status);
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
  exchange.with(flags).set_target(exchange.path_of(new_parent, new_name));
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
  if (::chmod(link_in_proc(file).c_str(), mode & ALLPERMS) == 0) return 0;
  // Before a non-owner writes to a set-user-id file, the kernel clears those bits with a chmod in that caller's name.
  struct stat status {};
  if (errno != EPERM || ::fstat(file, &status) != 0 || caller == 0 || caller == status.st_uid) return -1;
  if ((mode & ~status.st_mode & ALLPERMS) != 0 || (status.st_mode & ~mode & ALLPERMS & ~privileges) != 0) return -1;
  rights.end();
  // Ignore failure: if the daemon may not chmod either, the write itself will clear the bits.
  ::chmod(link_in_proc(file).c_str(), mode & ALLPERMS);
  return 0;
}

void set_attributes(fuse_req_t request, Node node, struct stat* wanted, int which, fuse_file_info* info) {
  Exchange exchange{request, node};
  const auto has = [which](int bits) { return (which & bits) != 0; };
  struct stat status {};
  int64_t result = 0;
  const auto change = [&](Op op, const Exchange::CallOnFile& call) {
    if (result != 0) return;
    exchange.with(0, op == Op::chmod ? wanted->st_mode & ALLPERMS : 0, op == Op::truncate ? wanted->st_size : 0);
    result = exchange.as_caller(op, [&](int file, Impersonation& rights) {
      const PageCache::OwnChange own{exchange.door.pages, node, file};
      return call(file, rights) == 0 ? ::fstat(file, &status) : -1;
    });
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
                             : ::truncate(link_in_proc(file).c_str(), wanted->st_size);
    });
  } else if (has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) {
    const auto time = [&](int is_set, int is_now, const timespec& given) {
      return has(is_set) && !has(is_now) ? given : timespec{0, has(is_now) ? UTIME_NOW : UTIME_OMIT};
    };
    const std::array times{time(FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
                           time(FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim)};
    change(Op::utime, [&](int file, Impersonation& /*rights*/) {
      return ::utimensat(AT_FDCWD, link_in_proc(file).c_str(), times.data(), 0);
    });
  }
  if (status.st_mode == 0) change(Op::stat, [](int /*file*/, Impersonation& /*rights*/) { return 0; });
  if (exchange.has_failed(result)) return;
  exchange.door.pages.adjust(node, status, PageCache::Reply::to_setattr);
  fuse_reply_attr(request, &status, 0);
}

void get_attribute(fuse_req_t request, Node node, const char* name, size_t size) {
  // The kernel asks for this attribute before each write, and a nosuid mount has no use for it.
  if (name != nullptr && std::string_view{name} == "security.capability") return answer(request, -ENODATA);
  Exchange exchange{request, node};
  auto* room = reinterpret_cast<char*>(thread_buffer(size).data());
  const auto get = [&](int file) {
    const std::string path = link_in_proc(file);
    return name != nullptr ? ::getxattr(path.c_str(), name, room, size) : ::listxattr(path.c_str(), room, size);
  };
  int64_t result = -EACCES;
  if (name == nullptr || !is_access_list(name)) {
    result = exchange.as_caller(Op::xattr, [&](int file, Impersonation& /*rights*/) { return get(file); });
  } else if (exchange.caller_info.is_allowed) {
    // The kernel reads access lists for its own permission checks, so no limit is charged. EOPNOTSUPP, from a file
    // system without access lists, would fail those checks.
    const BackingNodes::File file = exchange.door.nodes.file_of(node);
    result = or_errno(file ? get(file->get()) : -1);
    if (result == -EOPNOTSUPP) result = -ENODATA;
  }
  if (exchange.has_failed(result)) return;
  size > 0 ? fuse_reply_buf(request, room, static_cast<size_t>(result))
           : fuse_reply_xattr(request, static_cast<size_t>(result));
}

void change_attribute(fuse_req_t request, Node node, const char* name, const std::function<int(const char*)>& change) {
  Exchange exchange{request, node};
  exchange.answer(exchange.with(call_flag::sets).as_caller(Op::xattr, [&](int file, Impersonation& rights) {
    // The kernel only partly checks the caller's right to other attributes, so they need the caller's credentials.
    const bool is_checked = rights.is_caller() || std::string_view{name}.starts_with("user.") || is_access_list(name);
    errno = EOPNOTSUPP;
    return is_checked ? change(link_in_proc(file).c_str()) : -1;
  }));
}

void add_names(fuse_lowlevel_ops& all) {
  all.lookup = [](fuse_req_t request, Node parent, const char* name) {
    Exchange{request, parent, name}.look_up_name();
  };
  all.forget = [](fuse_req_t request, Node node, uint64_t references) {
    door_of(request).forget(node, references);
    fuse_reply_none(request);
  };
  all.readlink = [](fuse_req_t request, Node node) {
    Exchange exchange{request, node};
    std::array<char, PATH_MAX + 1> text{};
    const auto read = [&](int file, Impersonation& /*rights*/) {
      return ::readlinkat(file, "", text.data(), PATH_MAX);
    };
    exchange.take_answer();
    if (exchange.has_failed(exchange.as_caller(Op::readlink, read))) return;
    if (exchange.answered) std::memcpy(text.data(), exchange.answered->data(), exchange.answered->size());
    fuse_reply_readlink(request, text.data());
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
    exchange.set_target(text);
    exchange.answer_with_entry(exchange.make(
        Op::symlink, 0, [&](int at, mode_t /*mode*/, auto& /*rights*/) { return ::symlinkat(text, at, name); }));
  };
  all.link = [](fuse_req_t request, Node node, Node parent, const char* name) {
    Exchange exchange{request, parent, name};
    BackingNodes::File file = exchange.door.nodes.file_of(node);
    exchange.set_target(exchange.path_of(node, nullptr));
    exchange.answer_with_entry(exchange.as_caller(Op::link, [&](int at, Impersonation& /*rights*/) {
      if (!file) file = exchange.door.nodes.file_of(node);
      const bool is_linked =
          file && ::linkat(AT_FDCWD, link_in_proc(file->get()).c_str(), at, name, AT_SYMLINK_FOLLOW) == 0;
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
    exchange.with(AT_SYMLINK_NOFOLLOW).take_answer();
    // A getattr with an open file comes from the kernel, before a read, and not from the program. So it is not limited.
    const int64_t result =
        info != nullptr ? or_errno(::fstat(descriptor_of(info), &status)) : exchange.as_caller(Op::stat, examine);
    if (exchange.has_failed(result)) return;
    if (PageCache& pages = exchange.door.pages; !exchange.has_answered(status)) {
      pages.examine(node, status);
      info != nullptr ? pages.adjust(node, status) : pages.before_stat(node, status);
    }
    fuse_reply_attr(request, &status, 0);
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
  all.init = [](void* door, fuse_conn_info* connection) {
    Door::start(door, connection);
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
    Exchange exchange{request, node};
    exchange.answer(exchange.with(call_flag::on_descriptor).governed(Op::sync, [&] {
      return (only_data != 0 ? ::fdatasync : ::fsync)(descriptor_of(file));
    }));
  };
  all.readdir = [](fuse_req_t request, Node node, size_t size, off_t offset, fuse_file_info* file) {
    Exchange exchange{request, node};
    OpenFile& directory = open_file_of(file);
    const bool is_listed = offset != 0 && !directory.entries.empty();
    if (is_listed || !exchange.has_failed(find_entries(exchange, directory))) {
      answer_with_entries(request, directory.entries, size, offset);
    }
  };
  all.fallocate = [](fuse_req_t request, Node node, int mode, off_t offset, off_t size, fuse_file_info* info) {
    Exchange exchange{request, node};
    exchange.with(call_flag::on_descriptor | static_cast<uint32_t>(mode), size, offset);
    exchange.answer(exchange.as_caller(Op::fallocate, [&](int /*file*/, Impersonation& /*rights*/) {
      const PageCache::OwnChange change{exchange.door.pages, node, descriptor_of(info)};
      return ::fallocate(descriptor_of(info), mode, offset, size);
    }));
  };
  all.lseek = [](fuse_req_t request, Node /*node*/, off_t offset, int whence, fuse_file_info* file) {
    const int64_t found = or_errno(::lseek(descriptor_of(file), offset, whence));
    if (!has_failed(request, found)) fuse_reply_lseek(request, found);
  };
}

}  // namespace

Result<std::unique_ptr<VfsDoor>> serve_backing(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port) {
  Descriptor directory{::open(options.backing.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!directory) return system_failure("cannot open the backing directory {}", in_quotes(options.backing));
  if (options.path.starts_with(options.backing + '/')) return fail("the mount point lies within its backing directory");
  fuse_lowlevel_ops operations{};
  add_names(operations);
  add_attributes(operations);
  add_open_files(operations);
  auto door = std::make_unique<BackingDoor>(options, std::move(port), std::move(directory));
  WEIR_TRY(door->mount(options, {"default_permissions"}, operations));
  return door;
}

}  // namespace weir::fuse_door
