// The FUSE door to a store. The store's file numbers are the kernel's node ids too, so each call is one request.
#include <sys/file.h>

#include <unordered_map>
#include <weir/posix_files.hpp>

#include "base/descriptor.hpp"
#include "door.hpp"
#include "guest/door/file_client.hpp"
#include "pending_releases.hpp"

namespace weir::fuse_door {
namespace {

using files::Call;

static_assert(files::root == FUSE_ROOT_ID);

/// A snapshot of a directory, taken when a program began to read it.
struct Listing {
  uint64_t handle;
  std::vector<Listed> entries{};
};

class StoreDoor final : public Door {
 public:
  StoreDoor(const MountOptions& options, std::unique_ptr<DoorPort> port)
      : Door{options, std::move(port)},
        lock_wait_file{options.directory + '/' + lock_wait_file_name},
        kernel_checks_modes{options.checks_modes} {}
  ~StoreDoor() override { unmount(); }
  using Door::mount;

  /// The path by which the kernel last looked the node up, for rules to match.
  std::string path_of(uint64_t node) {
    const std::lock_guard lock{mutex_};
    const auto found = known_.find(node);
    return found != known_.end() ? found->second.path : mount_point;
  }
  void remember(uint64_t node, const std::string& path) {
    const std::lock_guard lock{mutex_};
    Known& known = known_[node];
    known.path = path;
    ++known.lookups;
  }
  void forget(std::span<const fuse_forget_data> forgotten) {
    std::vector<files::References> references;
    {
      const std::lock_guard lock{mutex_};
      for (const fuse_forget_data& each : forgotten) {
        references.push_back({each.ino, each.nlookup});
        const auto found = known_.find(each.ino);
        if (found == known_.end() || (found->second.lookups -= each.nlookup) > 0) continue;
        known_.erase(found);
        pages.forget(each.ino);
      }
    }
    close({.option = uint32_t(files::Closing::references)}, std::as_bytes(std::span{references}));
  }
  /// Sends the close as the daemon, since no program is waiting for it.
  void close(const Call& call, std::span<const std::byte> payload = {}) {
    static constexpr Caller daemon;
    std::vector<std::byte> data(sizeof call + payload.size());
    std::memcpy(data.data(), &call, sizeof call);
    std::ranges::copy(payload, data.begin() + sizeof call);
    stack->call({.op = Op::close, .size = {data.size()}, .path = mount_point, .caller = &daemon, .data = data});
  }

  static inline std::atomic<uint64_t> mount_count = 0;

  const uint64_t number = ++mount_count;
  const std::string lock_wait_file;
  const bool kernel_checks_modes;
  PendingReleases releases;

 private:
  struct Known {
    std::string path;
    uint64_t lookups = 0;
  };

  std::mutex mutex_;
  std::unordered_map<uint64_t, Known> known_;
};

/// One call from the kernel, about a file or a name in a directory.
class Exchange final : public guest::FileClient {
 public:
  Exchange(fuse_req_t request, uint64_t node, const char* name = nullptr, uint64_t handle = 0)
      : FileClient{Door::of(request).mount_point, 0},
        door{static_cast<StoreDoor&>(Door::of(request))},
        request_{request},
        path_{door.path_of(node)},
        has_name_{name != nullptr} {
    if (path_.size() > files::longest_path - files::longest_name - 1) path_ = door.mount_point;
    place.start = {node, handle, path_.size()};
    place.path = name != nullptr ? path_.append("/").append(name) : path_;
  }

  int64_t send(Op op, std::string_view target = {}, std::span<std::byte> room = {},
               std::span<const std::byte> sent = {}) {
    guest::FileCall whole{op, call, 0, target, sent, room};
    const int64_t result = FileClient::send(whole, place);
    call = whole.call;
    if (op == Op::stat && result >= 0)
      door.pages.examine(call.status.node, files::to_stat(call.status), static_cast<uint64_t>(call.second));
    return result;
  }

  /// Use for a call whose reply is an entry, which gives the kernel a reference to the file.
  Exchange& for_entry() {
    flags_ |= files::flag::takes_reference;
    return *this;
  }

  /// A request on an open file skips the `allow` check, which the open has already passed. The kernel gives no handle
  /// for most calls on a descriptor, but a caller can name a file other than the root only by a lookup or a descriptor.
  int64_t submit(Request request) {
    const fuse_ctx& context = *fuse_req_ctx(request_);
    const CallerInfo& caller_info = door.caller_info(context.uid, context.gid, context.pid);
    const bool is_held =
        !has_name_ && place.start.node != files::root && request.op != Op::open && request.op != Op::link;
    if (!caller_info.is_allowed && place.start.handle == 0 && !is_held) return -EACCES;
    request.caller = &caller_info.caller;
    request.id.number = door.number;
    request.path = path_;
    request.size = {request.data.size()};
    return door.stack->call(request);
  }

  [[nodiscard]] bool has_failed(int64_t result) const { return fuse_door::has_failed(request_, result); }
  void answer(int64_t result) const { fuse_door::answer(request_, result); }
  void answer_with_bytes(int64_t size, std::span<const std::byte> bytes) const {
    if (!has_failed(size))
      fuse_reply_buf(request_, reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
  }
  void answer_with_entry(int64_t result, const fuse_file_info* opened = nullptr) {
    if (has_failed(result)) return;
    fuse_entry_param entry{};
    entry.ino = call.status.node;
    entry.attr = files::to_stat(call.status);
    door.pages.adjust(entry.ino, entry.attr);
    door.remember(entry.ino, path_);
    if ((opened != nullptr ? fuse_reply_create(request_, &entry, opened) : fuse_reply_entry(request_, &entry)) == 0)
      return;
    if (opened != nullptr) close_unanswered(opened->fh);
    door.forget({{{entry.ino, 1}}});
  }

  /// Drops O_APPEND: each write says whether it appends, since the kernel writes mapped pages back through any handle.
  int64_t open(fuse_file_info& file) {
    call.option = static_cast<uint32_t>(file.flags & ~(O_APPEND | O_SYNC));
    const int64_t handle = send(Op::open);
    file.fh = static_cast<uint64_t>(handle);
    if (handle < 0) return handle;
    door.pages.open(call.status.node, files::to_stat(call.status), static_cast<uint64_t>(call.second), file);
    ++door.open_count;
    return handle;
  }

  void close_unanswered(uint64_t handle) {
    door.pages.close(call.status.node);
    door.close({.start = {.handle = handle}});
    --door.open_count;
  }

  StoreDoor& door;
  guest::Place place;
  Call call;

 private:
  int reserve(size_t size) override {
    data_ = thread_buffer(size).data();
    return 0;
  }

  int64_t exchange(Description description, std::string_view /*path*/, std::string_view target) override {
    const int64_t result = submit({.op = description.op,
                                   .data = {data_, description.size},
                                   .target = target,
                                   .flags = flags_ | description.flags});
    // The file has gone since the lookup. ESTALE makes the kernel look again, in case another file now has the name.
    return result == -ENOENT && !has_name_ && description.op != Op::link ? -ESTALE : result;
  }

  fuse_req_t request_;
  std::string path_;
  bool has_name_;
  uint32_t flags_ = files::flag::no_follow;
};

Listing& listing_of(const fuse_file_info* file) { return *reinterpret_cast<Listing*>(file->fh); }

void set_attributes(fuse_req_t request, fuse_ino_t node, struct stat* wanted, int which, fuse_file_info* file) {
  const auto has = [which](int bits) { return (which & bits) != 0; };
  Exchange exchange{request, node, nullptr, file != nullptr && has(FUSE_SET_ATTR_SIZE) ? file->fh : 0};
  Call& call = exchange.call;
  int64_t result = exchange.send(Op::stat);
  if (result == 0 && has(FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) {
    if (has(FUSE_SET_ATTR_UID)) call.user = wanted->st_uid;
    if (has(FUSE_SET_ATTR_GID)) call.group = wanted->st_gid;
    result = exchange.send(Op::chown);
  }
  if (result == 0 && has(FUSE_SET_ATTR_MODE)) {
    const bool drops_privileges = ((call.status.mode ^ wanted->st_mode) & ACCESSPERMS) == 0;
    call.mode = wanted->st_mode;
    result = exchange.send(Op::chmod);
    // The kernel has refused a stranger's chmod itself. This one comes before a write, which drops the bits anyway.
    if (result == -EPERM && drops_privileges && exchange.door.kernel_checks_modes) result = exchange.send(Op::stat);
  }
  if (result == 0 && has(FUSE_SET_ATTR_SIZE)) {
    call.first = wanted->st_size;
    result = exchange.send(Op::truncate);
  } else if (result == 0 && has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) {
    const auto time = [&](int is_set, int is_now, const timespec& given) {
      return has(is_now) ? timespec{0, UTIME_NOW} : (has(is_set) ? given : timespec{0, UTIME_OMIT});
    };
    const bool fits = files::set_times(call, time(FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
                                       time(FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim));
    result = fits ? exchange.send(Op::utime) : -EINVAL;
  }
  if (exchange.has_failed(result)) return;
  struct stat status = files::to_stat(call.status);
  exchange.door.pages.adjust(node, status, PageCache::Reply::to_setattr);
  fuse_reply_attr(request, &status, 0);
}

void make(fuse_req_t request, Op op, fuse_ino_t parent, const char* name, mode_t mode, dev_t device, const char* text) {
  Exchange exchange{request, parent, name};
  exchange.call.mode = mode;
  exchange.call.first = static_cast<int64_t>(device);
  exchange.answer_with_entry(exchange.for_entry().send(op, text));
}

void carry_out(fuse_req_t request, Op op, fuse_ino_t node, const char* name, uint32_t mode = 0) {
  Exchange exchange{request, node, name};
  exchange.call.mode = mode;
  exchange.answer(exchange.send(op));
}

void close_file(fuse_req_t request, fuse_ino_t node, uint64_t handle, files::Closing how, uint64_t lock_owner) {
  Exchange exchange{request, node, nullptr, handle};
  exchange.call.option = uint32_t(how);
  exchange.call.lock.owner = lock_owner;
  // First, since the store then lets other doors write to the file.
  if (how == files::Closing::file) exchange.door.pages.close(node);
  exchange.send(Op::close);
  if (how == files::Closing::file) {
    --exchange.door.open_count;
    exchange.door.releases.note_release(node, handle);
  } else {
    exchange.door.releases.note_flush(node, handle);
  }
  exchange.answer(0);
}

void read_directory(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset, fuse_file_info* file) {
  Listing& listing = listing_of(file);
  Exchange exchange{request, node, nullptr, listing.handle};
  if (offset == 0) listing.entries.clear();
  if (listing.entries.empty()) {
    std::vector<std::byte> room((64_KiB).count);
    const auto add = [&](std::string_view name, const files::DirectoryEntry& entry) {
      listing.entries.push_back({std::string{name}, entry.node, entry.type});
      return true;
    };
    if (exchange.has_failed(exchange.list(exchange.place, "", room, add))) return;
  }
  answer_with_entries(request, listing.entries, size, offset);
}

void use_attribute(fuse_req_t request, fuse_ino_t node, files::Attribute action, const char* name, size_t size,
                   const char* value = nullptr, int flags = 0) {
  Exchange exchange{request, node};
  exchange.call.option = uint32_t(action);
  exchange.call.mode = static_cast<uint32_t>(flags);
  exchange.call.first = static_cast<int64_t>(size);
  std::vector<std::byte> room(value != nullptr ? 0 : size);
  const int64_t result = exchange.send(Op::xattr, name, room, std::as_bytes(std::span{value, size - room.size()}));
  if (result < 0 || action == files::Attribute::set || action == files::Attribute::remove)
    return exchange.answer(result);
  if (size > 0) return exchange.answer_with_bytes(result, room);
  fuse_reply_xattr(request, static_cast<size_t>(result));
}

/// Waits until the store has granted the ticket its lock, or the caller has had a signal. Returns 0 or a negated errno.
int await_ticket(fuse_req_t request, uint64_t ticket) {
  auto& door = static_cast<StoreDoor&>(Door::of(request));
  const Descriptor file{::open(door.lock_wait_file.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return -ENOLCK;
  const auto withdraw = [](fuse_req_t interrupted, void* its_ticket) {
    static_cast<StoreDoor&>(Door::of(interrupted))
        .close({.first = *static_cast<int64_t*>(its_ticket), .option = uint32_t(files::Closing::descriptor)});
  };
  fuse_req_interrupt_func(request, withdraw, &ticket);
  guest::await_byte(file.get(), ticket);
  fuse_req_interrupt_func(request, nullptr, nullptr);
  return 0;
}

void set_lock(fuse_req_t request, fuse_ino_t node, const fuse_file_info* file, files::Lock lock, bool waits) {
  Exchange exchange{request, node, nullptr, file->fh};
  lock.owner = file->lock_owner;
  bool is_waiting = false;
  const auto wait = [&](uint64_t ticket) {
    is_waiting = is_waiting || exchange.door.begin_lock_wait();
    if (!is_waiting) return -ENOLCK;
    if (ticket == 0) std::this_thread::sleep_for(guest::FileClient::lock_retry_interval);
    const int error = ticket != 0 ? await_ticket(request, ticket) : 0;
    return fuse_req_interrupted(request) != 0 ? -EINTR : error;
  };
  const uint64_t released = exchange.door.releases.count();
  int64_t result = exchange.set_lock(exchange.place, lock, waits, wait);
  if (result == -EAGAIN && exchange.door.releases.await(node) != released)
    result = exchange.set_lock(exchange.place, lock, waits, wait);
  if (result == 0 && lock.type != F_UNLCK) exchange.door.releases.note_lock(node, file->fh);
  if (is_waiting) exchange.door.end_lock_wait();
  exchange.answer(result);
}

void add_names(fuse_lowlevel_ops& all) {
  using Node = fuse_ino_t;
  all.lookup = [](fuse_req_t request, Node parent, const char* name) {
    Exchange exchange{request, parent, name};
    exchange.answer_with_entry(exchange.for_entry().send(Op::stat));
  };
  all.forget = [](fuse_req_t request, Node node, uint64_t lookups) {
    static_cast<StoreDoor&>(Door::of(request)).forget({{{node, lookups}}});
    fuse_reply_none(request);
  };
  all.forget_multi = [](fuse_req_t request, size_t count, fuse_forget_data* forgotten) {
    static_cast<StoreDoor&>(Door::of(request)).forget({forgotten, count});
    fuse_reply_none(request);
  };
  all.mknod = [](fuse_req_t request, Node parent, const char* name, mode_t mode, dev_t device) {
    make(request, Op::mknod, parent, name, mode, device, "");
  };
  all.mkdir = [](fuse_req_t request, Node parent, const char* name, mode_t mode) {
    make(request, Op::mkdir, parent, name, mode, 0, "");
  };
  all.symlink = [](fuse_req_t request, const char* text, Node parent, const char* name) {
    make(request, Op::symlink, parent, name, 0, 0, text);
  };
  all.unlink = [](fuse_req_t request, Node parent, const char* name) { carry_out(request, Op::unlink, parent, name); };
  all.rmdir = [](fuse_req_t request, Node parent, const char* name) { carry_out(request, Op::rmdir, parent, name); };
  all.rename = [](fuse_req_t request, Node parent, const char* name, Node new_parent, const char* new_name,
                  unsigned flags) {
    Exchange exchange{request, parent, name};
    exchange.call.target_start = {new_parent};
    exchange.call.option = flags;
    exchange.answer(exchange.send(Op::rename, new_name));
  };
  all.link = [](fuse_req_t request, Node node, Node new_parent, const char* new_name) {
    Exchange exchange{request, node};
    exchange.call.target_start = {new_parent};
    exchange.answer_with_entry(exchange.for_entry().send(Op::link, new_name));
  };
  all.readlink = [](fuse_req_t request, Node node) {
    Exchange exchange{request, node};
    std::array<std::byte, files::longest_path> room;
    exchange.answer_with_bytes(exchange.send(Op::readlink, "", room), room);
  };
  all.opendir = [](fuse_req_t request, Node node, fuse_file_info* file) {
    Exchange exchange{request, node};
    if (exchange.has_failed(exchange.open(*file))) return;
    auto* listing = new Listing{file->fh};
    file->fh = reinterpret_cast<uint64_t>(listing);
    if (fuse_reply_open(request, file) != 0) exchange.close_unanswered(std::unique_ptr<Listing> { listing } -> handle);
  };
  all.readdir = read_directory;
  all.releasedir = [](fuse_req_t request, Node node, fuse_file_info* file) {
    close_file(
        request, node, std::unique_ptr<Listing> { &listing_of(file) } -> handle, files::Closing::file, 0);
  };
}

void add_attributes(fuse_lowlevel_ops& all) {
  using files::Attribute;
  using Node = fuse_ino_t;
  all.getattr = [](fuse_req_t request, Node node, fuse_file_info* file) {
    Exchange exchange{request, node};
    if (exchange.has_failed(exchange.send(Op::stat))) return;
    struct stat status = files::to_stat(exchange.call.status);
    // A getattr with an open file comes from the kernel, before a read, and not from the program.
    file != nullptr ? exchange.door.pages.adjust(node, status) : exchange.door.pages.before_stat(node, status);
    fuse_reply_attr(request, &status, 0);
  };
  all.setattr = set_attributes;
  all.access = [](fuse_req_t request, Node node, int wanted) {
    carry_out(request, Op::access, node, nullptr, static_cast<uint32_t>(wanted));
  };
  all.getxattr = [](fuse_req_t request, Node node, const char* name, size_t size) {
    use_attribute(request, node, Attribute::get, name, size);
  };
  all.setxattr = [](fuse_req_t request, Node node, const char* name, const char* value, size_t size, int flags) {
    use_attribute(request, node, Attribute::set, name, size, value, flags);
  };
  all.listxattr = [](fuse_req_t request, Node node, size_t size) {
    use_attribute(request, node, Attribute::list, "", size);
  };
  all.removexattr = [](fuse_req_t request, Node node, const char* name) {
    use_attribute(request, node, Attribute::remove, name, 0);
  };
  all.statfs = [](fuse_req_t request, Node /*node*/) {
    Exchange exchange{request, files::root};
    files::Space space{};
    if (exchange.has_failed(exchange.send(Op::statfs, "", std::as_writable_bytes(std::span{&space, 1})))) return;
    const struct statvfs converted = files::to_statvfs(space);
    fuse_reply_statfs(request, &converted);
  };
}

void add_open_files(fuse_lowlevel_ops& all) {
  using Node = fuse_ino_t;
  using Family = files::Lock::Family;
  all.init = Door::start;
  all.open = [](fuse_req_t request, Node node, fuse_file_info* file) {
    Exchange exchange{request, node};
    if (!exchange.has_failed(exchange.open(*file)) && fuse_reply_open(request, file) != 0)
      exchange.close_unanswered(file->fh);
  };
  all.create = [](fuse_req_t request, Node parent, const char* name, mode_t mode, fuse_file_info* file) {
    Exchange exchange{request, parent, name};
    exchange.call.mode = mode;
    file->flags |= O_NOFOLLOW;
    exchange.answer_with_entry(exchange.for_entry().open(*file), file);
  };
  all.read = [](fuse_req_t request, Node node, size_t size, off_t offset, fuse_file_info* file) {
    Exchange exchange{request, node, nullptr, file->fh};
    const std::span room = thread_buffer(size);
    exchange.answer_with_bytes(
        exchange.submit({.offset = static_cast<uint64_t>(offset), .data = room, .argument = file->fh}), room);
  };
  all.write = [](fuse_req_t request, Node node, const char* bytes, size_t size, off_t offset, fuse_file_info* file) {
    Exchange exchange{request, node, nullptr, file->fh};
    const int64_t moved = exchange.submit({.op = Op::write,
                                           .offset = static_cast<uint64_t>(offset),
                                           .data = {reinterpret_cast<std::byte*>(const_cast<char*>(bytes)), size},
                                           .argument = file->fh,
                                           .flags = appends(*file) ? files::flag::append : 0});
    if (!exchange.has_failed(moved)) fuse_reply_write(request, static_cast<size_t>(moved));
  };
  all.flush = [](fuse_req_t request, Node node, fuse_file_info* file) {
    close_file(request, node, file->fh, files::Closing::only_locks, file->lock_owner);
  };
  all.release = [](fuse_req_t request, Node node, fuse_file_info* file) {
    close_file(request, node, file->fh, files::Closing::file, 0);
  };
  all.fsync = all.fsyncdir = [](fuse_req_t request, Node node, int /*only_data*/, fuse_file_info* /*file*/) {
    carry_out(request, Op::sync, node, nullptr);
  };
  all.fallocate = [](fuse_req_t request, Node node, int mode, off_t offset, off_t size, fuse_file_info* file) {
    Exchange exchange{request, node, nullptr, file->fh};
    exchange.call.option = static_cast<uint32_t>(mode);
    exchange.call.first = offset;
    exchange.call.second = size;
    exchange.answer(exchange.send(Op::fallocate));
  };
  all.lseek = [](fuse_req_t request, Node node, off_t offset, int whence, fuse_file_info* file) {
    Exchange exchange{request, node, nullptr, file->fh};
    exchange.call.option = static_cast<uint32_t>(whence);
    exchange.call.first = offset;
    const int64_t found = exchange.send(Op::seek);
    if (!exchange.has_failed(found)) fuse_reply_lseek(request, found);
  };
  all.getlk = [](fuse_req_t request, Node node, fuse_file_info* file, struct flock* lock) {
    Exchange exchange{request, node, nullptr, file->fh};
    exchange.call.option = 1;
    exchange.call.lock = files::to_lock(*lock, Family::process);
    exchange.call.lock.owner = file->lock_owner;
    if (exchange.has_failed(exchange.send(Op::lock))) return;
    files::take_answer(*lock, exchange.call.lock);
    lock->l_pid = std::max(lock->l_pid, 0);
    fuse_reply_lock(request, lock);
  };
  all.setlk = [](fuse_req_t request, Node node, fuse_file_info* file, struct flock* lock, int waits) {
    set_lock(request, node, file, files::to_lock(*lock, Family::process), waits != 0);
  };
  all.flock = [](fuse_req_t request, Node node, fuse_file_info* file, int how) {
    const uint8_t type = (how & LOCK_UN) != 0 ? F_UNLCK : ((how & LOCK_EX) != 0 ? F_WRLCK : F_RDLCK);
    set_lock(request, node, file, {0, 0, 0, 0, type, SEEK_SET, Family::flock}, (how & LOCK_NB) == 0);
  };
}

}  // namespace

Result<std::unique_ptr<VfsDoor>> serve_store(const VfsDoor::MountOptions& options, std::unique_ptr<DoorPort> port) {
  fuse_lowlevel_ops operations{};
  add_names(operations);
  add_attributes(operations);
  add_open_files(operations);
  auto door = std::make_unique<StoreDoor>(options, std::move(port));
  WEIR_TRY(door->mount(options, {}, operations));
  return door;
}

}  // namespace weir::fuse_door
