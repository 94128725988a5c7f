#include "calls.hpp"

#include "cached_calls.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/paths.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"
#include "own_files.hpp"
#include "placeholders.hpp"
#include "sharing.hpp"
#include "store_client.hpp"

namespace weir::intercept::store {
namespace {

using guest::PathText;

/// The path by which the descriptor was opened, for rules to match. The store's own, if this process does not know it.
std::string_view known_path(const Opened& file) {
  const File* entry = file_entry(file.descriptor);
  const bool has_path = entry != nullptr && entry->state >= File::State::named && entry->state != File::State::other;
  return has_path && is_within(entry->path(), file.store->path) ? entry->path() : file.store->path;
}

/// What follows the name of this process in /proc, or /dev; empty for any other path.
std::string_view within_own_process(std::string_view path) {
  if (path.starts_with("/dev/")) return guest::tail_of(path, std::strlen("/dev/"));
  if (!path.starts_with("/proc/")) return {};
  path.remove_prefix(std::strlen("/proc/"));
  const std::string_view process = guest::take_until(path, "/");
  return process == "self" || process == "thread-self" || number_in(process) == process_caller.pid ? path : "";
}

/// Takes the front off a path such as /dev/stdout, /proc/self/fd/3/name or /proc/self/cwd. Returns the descriptor that
/// it stood for, or AT_FDCWD; or -1.
int take_descriptor(std::string_view& path) {
  constexpr std::array<std::string_view, 3> streams{"stdin", "stdout", "stderr"};
  std::string_view rest = within_own_process(path);
  const std::string_view first = guest::take_until(rest, "/");
  int descriptor = first == "cwd" && path.starts_with("/proc/") ? AT_FDCWD : -1;
  const char* end = first.end();
  if (const auto* found = std::ranges::find(streams, first); found != streams.end())
    descriptor = static_cast<int>(found - streams.begin());
  if (first == "fd" && !rest.empty()) end = std::from_chars(rest.begin(), rest.end(), descriptor).ptr;
  if (descriptor == -1 || (end != path.end() && *end != '/')) return -1;
  path = {end, path.end()};
  return descriptor;
}

/// What /proc says of a descriptor is the kernel's to say, so each must be the kernel's own first.
[[gnu::noinline]] void share_if_shown(std::string_view path) {
  const std::string_view rest = within_own_process(path);
  if (!rest.starts_with("fd") && rest.find("/fd") == std::string_view::npos) return;
  close_prototypes();
  if (std::ranges::any_of(stores(), kernel_device)) share_all();
}

/// Where a program's path leads: into a store, or else to the kernel.
struct Located {
  Located(int its_directory, const char* its_path, int at_flags) : directory{its_directory}, path{its_path} {
    locate(at_flags);
  }

  guest::Place place() { return {text.view(), start, descriptor, &outside}; }

  /// After a store has said that the path leads out of it.
  void go_outside(int at_flags) {
    directory = AT_FDCWD;
    path = outside.c_str();
    locate(at_flags);
  }

  void locate(int at_flags) {
    store = nullptr;
    descriptor = -1;
    text.resize(0);
    if (path != nullptr && !is_readable_text(path)) return;
    std::string_view given = path != nullptr ? path : "";
    if ((given.empty() && (at_flags & AT_EMPTY_PATH) == 0) || given.size() > files::longest_path) return;
    const bool follows = (at_flags & AT_SYMLINK_NOFOLLOW) == 0;
    if (!given.starts_with('/')) {
      if (start_at(directory, given)) return;
    } else if (start_at_root(given)) {
      text << given;
      return;
    } else if (std::string_view rest = given; follows && start_at(take_descriptor(rest), rest)) {
      return;
    }
    resolve_path(directory, path, follows ? Follow::all : Follow::directories, text);
    if (start_at_root(text.view()) && given.ends_with('/')) text << '/';
    if (store == nullptr && text.view().starts_with("/proc/")) share_if_shown(text.view());
  }

  /// Returns whether `directory` and `path` lead the kernel there too.
  [[nodiscard]] bool go_through_kernel() const { return *path == '/' || move_to_kernel(directory); }

  bool start_at_root(std::string_view absolute) {
    const std::string_view mount = mount_of(absolute);
    store = store_at(mount);
    start = {.skipped = mount.size()};
    return store != nullptr;
  }

  bool start_at(int at, const std::string_view& rest) {
    if (at == AT_FDCWD) return start_at_working_directory(rest);
    const Opened file = opened_as(at);
    if (file.store == nullptr) return false;
    store = file.store;
    start = {.node = file.node, .handle = file ? file.handle : 0};
    descriptor = file.descriptor;
    // An inherited descriptor has no path until it is looked up.
    text << (file ? known_path(file) : FileLookup{at}.path());
    return add_rest(rest);
  }

  bool start_at_working_directory(std::string_view rest) {
    const WorkingDirectory current = working_directory();
    if (current.store == nullptr) return false;
    store = current.store;
    start = {.node = current.node};
    append_working_directory(text);
    return add_rest(rest);
  }

  bool add_rest(std::string_view rest) {
    if (!rest.empty() && !rest.starts_with('/')) text << '/';
    if (text.size() + rest.size() > PathText::max_size) text.resize(0);
    start.skipped = text.size();
    text << rest;
    return true;
  }

  /// For the kernel.
  int directory;
  const char* path;

  Store* store = nullptr;
  files::Start start;
  /// The one whose handle `start` has, if any.
  int descriptor = -1;
  PathText text;
  PathText outside;
};

/// If a path leads outside, `from` or `to` is located anew.
int64_t send(FileCall& file_call, Located& from, Located* to = nullptr, OpenFile* opened = nullptr) {
  Store& store = *from.store;
  const std::string_view rest = guest::tail_of(from.text.view(), from.start.skipped);
  if (const std::optional<int64_t> known = call_on_cache(store, from.start.node, rest, file_call, opened))
    return *known;
  const guest::Place target = to != nullptr ? to->place() : guest::Place{};
  for (bool has_kernel = kernel_device(store) != 0;; has_kernel = false) {
    const int64_t result =
        StoreClient{store, has_kernel}.send(file_call, from.place(), to != nullptr ? &target : nullptr);
    if (result == files::leads_outside)
      file_call.is_about_target ? to->go_outside(AT_SYMLINK_NOFOLLOW) : from.go_outside(file_call.at_flags);
    if (result != files::goes_through_kernel || !has_kernel) return result;
    file_call.store = {};
    if (from.go_through_kernel() && (to == nullptr || to->go_through_kernel())) return result;
  }
}

/// A mount point need not exist, nor the directories above it. Programs that resolve paths themselves look at each.
Store* store_below(const Located& place) {
  for (Store& store : stores()) {
    if (place.text.size() > 0 && is_within(store.path, place.text.view())) return &store;
  }
  return nullptr;
}

/// `attempt` makes the call on a store.
long follow(Located& place, FileCall& file_call, FunctionRef<int64_t()> attempt, Otherwise otherwise) {
  const int64_t result = StoreClient::follow_links([&] { return place.store != nullptr ? attempt() : 0; });
  if (result == files::goes_through_kernel && file_call.store.empty()) return otherwise(place.directory, place.path);
  if (place.store != nullptr || result < 0) return with_errno(result);
  const long kernels = otherwise(place.directory, place.path);
  const Op op = file_call.op;
  const bool only_looks = op == Op::stat || op == Op::access || (op == Op::readlink && file_call.flags == 0);
  Store* below = kernels < 0 && errno == ENOENT && only_looks ? store_below(place) : nullptr;
  return below != nullptr ? with_errno(StoreClient{*below, false}.send(file_call, {})) : kernels;
}

/// For a file that came through exec or a symbolic link, so that it escapes no rule.
[[gnu::noinline]] void learn_path(const Opened& file) {
  if (!current_stack(*file.store).has_classifier() || is_in_vfork_child()) return;
  PathText whole;
  // A file that has no name gets only a slash after the store's path, so that nobody asks for its path again.
  if (StoreClient{*file.store, false}.whole_path(guest::Place::of_file(file.store->path, file.handle, file.descriptor),
                                                 whole) <= 0) {
    whole.resize(0);
    whole << file.store->path << '/';
  }
  note_path(file.descriptor, whole.view());
}

/// While a descriptor cannot become the kernel's, its calls must not be sent there.
constinit __thread bool avoids_kernel = false;

bool has_kernel(const Opened& file) {
  return file.token.is_private != 0 && !avoids_kernel && kernel_device(*file.store) != 0;
}

[[gnu::noinline]] ssize_t send_transfer(Op op, const Opened& file, std::span<const iovec> parts, uint64_t offset,
                                        uint32_t flags) {
  if (known_path(file).size() == file.store->path.size()) learn_path(file);
  const auto is_append = [&] {
    return (flags & files::flag::append) != 0 || (system_call(SYS_fcntl, file.descriptor, F_GETFL) & O_APPEND) != 0;
  };
  return with_errno(
      StoreClient{*file.store, has_kernel(file)}.transfer(op, place_of(file), parts, offset, flags, is_append));
}

std::optional<size_t> read_if_cached(const Opened& file, std::span<const iovec> parts, uint64_t offset) {
  return file.token.is_readable != 0 ? read_from_cache(*file.store, file.node, parts, offset) : std::nullopt;
}

/// Threads that read one descriptor each get bytes of their own.
ssize_t read_at_own_position(const Opened& file, std::span<const iovec> parts) {
  const std::atomic_ref position{file.own->position};
  for (uint64_t start = position;;) {
    const std::optional<size_t> cached = read_if_cached(file, parts, start);
    const ssize_t size = cached ? static_cast<ssize_t>(*cached) : send_transfer(Op::read, file, parts, start, 0);
    if (size <= 0 || position.compare_exchange_strong(start, start + size)) return size;
  }
}

/// One open, which may be tried on several stores in turn.
class Opening {
 public:
  Opening(int flags, mode_t mode, bool follows)
      : file_call{Op::open,
                  {.option = static_cast<uint32_t>(flags), .mode = mode & ~creation_mask()},
                  follows ? 0 : AT_SYMLINK_NOFOLLOW},
        flags_{flags} {
    file_call.sent = file_call.room = {&answer_, 1};
  }
  Opening(const Opening&) = delete;
  ~Opening() { give_up(); }

  int64_t attempt(Located& place) {
    give_up();
    Store& store = *place.store;
    const bool is_kernels =
        (flags_ & O_PATH) != 0 || opens_through_kernel.load(std::memory_order_relaxed) || is_in_vfork_child();
    if (is_kernels && kernel_device(store) != 0 && place.go_through_kernel()) return files::goes_through_kernel;
    const guest::MappedCache* cache =
        (flags_ & O_PATH) == 0 && !is_confined() && !is_in_vfork_child() ? cache_of(store) : nullptr;
    constexpr uint32_t unkept = O_CREAT | O_EXCL | O_TRUNC | O_NOCTTY | O_CLOEXEC;
    // The store would not learn of an own file's close, which ends the process's locks.
    if (cache != nullptr && !has_locked_handles.load(std::memory_order_relaxed))
      own_ = take_own_file(store, *cache->table, flags_ & ~unkept);
    OpenFile* own = own_ ? &own_file(*own_) : nullptr;
    file_call.flags = own != nullptr ? files::flag::in_caller_table : 0;
    // An open that changes nothing gets its descriptor last, since many only find that a name is missing.
    const bool opens_last = own != nullptr && (flags_ & (O_CREAT | O_TRUNC)) == 0;
    if (own != nullptr) file_call.call.tether = own->handle;
    if (!opens_last) {
      placeholder_ = own != nullptr ? open_bare_placeholder(store, flags_)
                                    : open_locked_placeholder(store, flags_, file_call.call.tether);
      if (!placeholder_) return -placeholder_.error();
    }
    const int64_t handle = send(file_call, place, nullptr, own);
    if (handle < 0) return handle;
    if (opens_last) placeholder_ = open_bare_placeholder(store, flags_);
    if (!placeholder_) return -placeholder_.error();
    return own != nullptr || mark_placeholder(placeholder_.get(), store, handle) ? handle : -EOVERFLOW;
  }

  int finish(Store& store, uint64_t handle, bool has_other_path) {
    Token token{own_ ? Token::Kind::own : Token::Kind::handle, 0, own_ ? *own_ : handle};
    token.is_readable = guest::is_open_for(flags_, true);
    // Through FUSE, rules would see no job, context or thread.
    token.is_private = own_ || !current_stack(store).has_classifier();
    // A call that is replayed after a crash has no status.
    const uint64_t node = own_ ? own_file(*own_).node : file_call.call.status.node;
    if (!note_opened(placeholder_.get(), store, token, node) && own_) return static_cast<int>(fail_with(EMFILE));
    own_.reset();
    if (answer_ == files::opened_through_link || has_other_path) learn_path(opened_as(placeholder_.get()));
    return placeholder_.release();
  }

  void give_up() {
    placeholder_ = guest::ScopedDescriptor{-1};
    if (own_) drop_descriptor_of_own_file(*std::exchange(own_, std::nullopt));
  }

  FileCall file_call;

 private:
  int flags_;
  std::byte answer_{};
  std::optional<uint32_t> own_;
  guest::ScopedDescriptor placeholder_{-1};
};

}  // namespace

guest::Place place_of(const Opened& file) {
  return guest::Place::of_file(known_path(file), file.handle, file.descriptor);
}

long on_path(int directory, const char* path, FileCall& file_call, Otherwise otherwise) {
  Located place{directory, path, file_call.at_flags};
  return follow(
      place, file_call, [&] { return send(file_call, place); }, otherwise);
}

long on_two_paths(int directory, const char* path, int to_directory, const char* to_path, FileCall& file_call,
                  FunctionRef<long(int, const char*, int, const char*)> otherwise) {
  Located from{directory, path, file_call.at_flags};
  Located to{to_directory, to_path, AT_SYMLINK_NOFOLLOW};
  const auto leads_outside = [](Located& place, int at_flags) {
    FileCall probe{Op::stat, {}, at_flags};
    return place.store != nullptr && send(probe, place) == files::leads_outside;
  };
  const int64_t result = StoreClient::follow_links([&]() -> int64_t {
    if (from.store == to.store) return from.store != nullptr ? send(file_call, from, &to) : 0;
    if (leads_outside(from, file_call.at_flags) || leads_outside(to, AT_SYMLINK_NOFOLLOW)) return files::leads_outside;
    if (!is_readable_text(path, SIZE_MAX) || !is_readable_text(to_path, SIZE_MAX)) return -EFAULT;
    if (std::max(std::strlen(path), std::strlen(to_path)) > files::longest_path) return -ENAMETOOLONG;
    return *path == '\0' || *to_path == '\0' ? -ENOENT : -EXDEV;
  });
  const bool is_kernels =
      result == files::goes_through_kernel ? file_call.store.empty() : result >= 0 && from.store == nullptr;
  if (!is_kernels) return with_errno(result);
  return otherwise(from.directory, from.path, to.directory, to.path);
}

long on_file(const Opened& file, FileCall& file_call) {
  if (const std::optional<int64_t> known = call_on_cache(*file.store, file.node, "", file_call))
    return with_errno(*known);
  return with_errno(StoreClient{*file.store, has_kernel(file)}.send(file_call, place_of(file)));
}

long on_descriptor(int descriptor, FunctionRef<long(const Opened&)> serve, FunctionRef<long()> real) {
  const int saved_errno = errno;
  for (bool is_stuck = false;;) {
    const Opened file = opened_as(descriptor);
    if (!file) return real();
    {
      const Pin pin{&move_lock_of(file.token)};
      // Another thread may have been moving it.
      if (!is_single_threaded() && !opened_as(descriptor).token.is_same_file(file.token)) continue;
      const bool avoided = std::exchange(avoids_kernel, is_stuck);
      const long result = serve(file);
      avoids_kernel = avoided;
      if (result >= 0 || errno != -files::goes_through_kernel || is_stuck) return result;
    }
    errno = saved_errno;
    is_stuck = !move_to_kernel(descriptor);
  }
}

ssize_t transfer(Op op, int descriptor, std::span<const iovec> parts, off_t offset, uint32_t flags,
                 FunctionRef<long()> real) {
  if (op == Op::read && offset >= 0) {
    if (const std::optional<size_t> size = read_if_cached(opened_as(descriptor), parts, offset))
      return static_cast<ssize_t>(*size);
  }
  const auto serve = [&](const Opened& file) {
    if (op == Op::read && offset < 0 && file.own != nullptr) return read_at_own_position(file, parts);
    return send_transfer(op, file, parts, offset < 0 ? files::at_position : static_cast<uint64_t>(offset), flags);
  };
  return on_descriptor(descriptor, serve, real);
}

int open_at(int directory, const char* path, int flags, mode_t mode, Otherwise otherwise) {
  const bool follows = (flags & O_NOFOLLOW) == 0 && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
  Opening opening{flags, mode, follows};
  const auto open_plainly = [&](int its_directory, const char* its_path) {
    opening.give_up();
    return otherwise(its_directory, its_path);
  };
  Located place{directory, path, opening.file_call.at_flags};
  const long handle = follow(
      place, opening.file_call, [&] { return opening.attempt(place); }, open_plainly);
  if (handle < 0 || opening.file_call.store.empty()) return forget_file(static_cast<int>(handle));
  return opening.finish(*place.store, static_cast<uint64_t>(handle), place.path != path);
}

int give_path_to_kernel(int directory, const char* path, std::string_view what) {
  if (!is_open()) return 0;
  Located place{directory, path, AT_EMPTY_PATH};
  if (place.store != nullptr && kernel_device(*place.store) != 0 && (path == nullptr || place.go_through_kernel())) {
    // The path may start with a link in /proc.
    move_to_kernel(place.descriptor);
    return 0;
  }
  if (place.store == nullptr) return 0;
  say_that_fuse_is_needed(*place.store, what);
  return EOPNOTSUPP;
}

bool names_own_link(const char* path) {
  std::string_view rest = is_readable_text(path) && std::string_view{path}.starts_with("/proc/") ? path : "";
  const int descriptor = take_descriptor(rest);
  Store* store = descriptor == AT_FDCWD ? working_directory().store : opened_as(descriptor).store;
  return rest.empty() && store != nullptr && (kernel_device(*store) == 0 || (descriptor >= 0 && shared(descriptor)));
}

long find_whole_path(int directory, const char* path, PathText& whole, FileCall& file_call, Otherwise otherwise) {
  PathText inner;
  file_call.op = Op::readlink;
  file_call.flags = files::flag::whole_path;
  file_call.room = {reinterpret_cast<std::byte*>(inner.data()), PathText::max_size};
  const long size = on_path(directory, path, file_call, otherwise);
  file_call.room = {};
  if (size < 0 || file_call.store.empty()) return size;
  const std::string_view mount = file_call.store;
  if (mount.size() + static_cast<size_t>(size) > PathText::max_size) return fail_with(ENAMETOOLONG);
  guest::append_store_path(whole, mount, {inner.data(), static_cast<size_t>(size)});
  return 0;
}

off_t seek(const Opened& file, off_t offset, files::Seeking how) {
  using files::Seeking;
  if (file.own != nullptr && how == Seeking::get_flags) return file.own->flags;
  if (file.own != nullptr && how <= Seeking::current) {
    const std::atomic_ref position{file.own->position};
    for (uint64_t earlier = position;;) {
      const uint64_t wanted = (how == Seeking::current ? earlier : 0) + static_cast<uint64_t>(offset);
      if (wanted > files::largest_file) return fail_with(EINVAL);
      if (wanted == earlier || position.compare_exchange_weak(earlier, wanted)) return static_cast<off_t>(wanted);
    }
  }
  FileCall file_call{Op::seek, {.first = offset, .option = uint32_t(how)}};
  return on_file(file, file_call);
}

int set_flags(const Opened& file, off_t flags) {
  if (seek(file, flags, files::Seeking::set_flags) < 0) return -1;
  if (file.own == nullptr) system_call(SYS_fcntl, file.descriptor, F_SETFL, flags & O_APPEND);
  return 0;
}

}  // namespace weir::intercept::store
