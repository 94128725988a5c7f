#include "calls.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <weir/hash.hpp>
#include <weir/stack_environment.hpp>

#include "guest/arch/cpu.hpp"
#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/paths.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"
#include "store_client.hpp"

namespace weir::intercept::store {
namespace {

using guest::PathText;

/// The path by which the descriptor was opened, for rules to match. The store's own, if this process does not know it.
std::string_view known_path(Opened file) {
  const File* entry = file_entry(file.descriptor);
  const bool has_path = entry != nullptr && entry->state >= File::State::named && entry->state != File::State::other;
  return has_path && is_within(entry->path(), file.store->path) ? entry->path() : file.store->path;
}

guest::Place place_of(Opened file) { return guest::Place::of_file(known_path(file), file.handle, file.descriptor); }

/// The descriptor that a path such as /dev/stdout or /proc/self/fd/3/name begins with, taken off its front; or -1.
int take_descriptor(std::string_view& path) {
  constexpr std::array<std::string_view, 3> streams{"/dev/stdin", "/dev/stdout", "/dev/stderr"};
  if (const auto* found = std::ranges::find(streams, path); found != streams.end()) {
    path = {};
    return static_cast<int>(found - streams.begin());
  }
  for (const std::string_view prefix : {"/dev/fd/", "/proc/self/fd/"}) {
    int descriptor = -1;
    if (!path.starts_with(prefix)) continue;
    const char* end = std::from_chars(path.data() + prefix.size(), path.end(), descriptor).ptr;
    if (end != path.end() && *end != '/') return -1;
    path = {end, path.end()};
    return descriptor;
  }
  return -1;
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
      if (directory == AT_FDCWD ? start_at_working_directory(given) : start_at(opened_as(directory), given)) return;
    } else if (start_at_root(given)) {
      text << given;
      return;
    } else if (std::string_view rest = given; follows && start_at(opened_as(take_descriptor(rest)), rest)) {
      return;
    }
    resolve_path(directory, path, follows ? Follow::all : Follow::directories, text);
    if (start_at_root(text.view()) && given.ends_with('/')) text << '/';
  }

  bool start_at_root(std::string_view absolute) {
    const std::string_view mount = mount_of(absolute);
    store = store_at(mount);
    start = {.skipped = mount.size()};
    return store != nullptr;
  }

  bool start_at(Opened file, const std::string_view& rest) {
    if (!file) return false;
    store = file.store;
    start = {.handle = file.handle};
    descriptor = file.descriptor;
    text << known_path(file);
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
int64_t send(FileCall& file_call, Located& from, Located* to = nullptr) {
  const guest::Place target = to != nullptr ? to->place() : guest::Place{};
  const int64_t result = StoreClient{*from.store}.send(file_call, from.place(), to != nullptr ? &target : nullptr);
  if (result != files::leads_outside) return result;
  file_call.is_about_target ? to->go_outside(AT_SYMLINK_NOFOLLOW) : from.go_outside(file_call.at_flags);
  return result;
}

/// A mount point need not exist, nor the directories above it. Programs that resolve paths themselves look at each.
Store* store_below(const Located& place) {
  for (Store& store : stores()) {
    if (place.text.size() > 0 && is_within(store.path, place.text.view())) return &store;
  }
  return nullptr;
}

long follow(Located& place, FileCall& file_call, FunctionRef<int64_t(Store&)> prepare, Otherwise otherwise) {
  const int64_t result = StoreClient::follow_links([&]() -> int64_t {
    const int64_t error = place.store != nullptr ? prepare(*place.store) : 0;
    return place.store == nullptr || error < 0 ? error : send(file_call, place);
  });
  if (place.store != nullptr || result < 0) return with_errno(result);
  const long kernels = otherwise(place.directory, place.path);
  const Op op = file_call.op;
  const bool only_looks = op == Op::stat || op == Op::access || (op == Op::readlink && file_call.flags == 0);
  Store* below = kernels < 0 && errno == ENOENT && only_looks ? store_below(place) : nullptr;
  return below != nullptr ? with_errno(StoreClient{*below}.send(file_call, {})) : kernels;
}

/// The placeholder has the file's O_APPEND, so that whoever holds it can tell an append without asking the store.
guest::ScopedDescriptor open_liveness_directory(const Store& store, int flags) {
  guest::FixedText<1024> path;
  path << store.link->directory << '/' << liveness_directory_name;
  guest::ScopedDescriptor opened{
      system_call(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_DIRECTORY | (flags & (O_CLOEXEC | O_APPEND)))};
  if (opened || opened.error() == EMFILE) return opened;
  opened = guest::open_segment(*store.link, liveness_directory_name, false);
  if (opened && (flags & O_CLOEXEC) == 0) system_call(SYS_fcntl, opened.get(), F_SETFD, 0);
  if (opened && (flags & O_APPEND) != 0) system_call(SYS_fcntl, opened.get(), F_SETFL, O_APPEND);
  return opened;
}

/// For a file that came through exec or a symbolic link, so that it escapes no rule.
[[gnu::noinline]] void learn_path(Opened file) {
  if (!current_stack(*file.store).has_classifier() || is_in_vfork_child()) return;
  PathText whole;
  // A file that has no name gets only a slash after the store's path, so that nobody asks for its path again.
  if (StoreClient{*file.store}.whole_path(guest::Place::of_file(file.store->path, file.handle, file.descriptor),
                                          whole) <= 0) {
    whole.resize(0);
    whole << file.store->path << '/';
  }
  note_path(file.descriptor, whole.view());
}

}  // namespace

long on_path(int directory, const char* path, FileCall& file_call, Otherwise otherwise) {
  Located place{directory, path, file_call.at_flags};
  return follow(
      place, file_call, [](Store& /*store*/) -> int64_t { return 0; }, otherwise);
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
    return *path == '\0' || *to_path == '\0' ? -ENOENT : -EXDEV;
  });
  if (result < 0 || from.store != nullptr) return with_errno(result);
  return otherwise(from.directory, from.path, to.directory, to.path);
}

long on_file(Opened file, FileCall& file_call) {
  return with_errno(StoreClient{*file.store}.send(file_call, place_of(file)));
}

int set_lock(Opened file, const files::Lock& lock, FunctionRef<int(Duration)> pause) {
  return static_cast<int>(with_errno(StoreClient{*file.store}.set_lock(place_of(file), lock, pause)));
}

ssize_t transfer(Op op, Opened file, std::span<const iovec> parts, off_t offset, uint32_t flags) {
  if (known_path(file).size() == file.store->path.size()) learn_path(file);
  const auto is_append = [&] {
    return (flags & files::flag::append) != 0 || (system_call(SYS_fcntl, file.descriptor, F_GETFL) & O_APPEND) != 0;
  };
  const uint64_t at = offset < 0 ? files::at_position : static_cast<uint64_t>(offset);
  return with_errno(StoreClient{*file.store}.transfer(op, place_of(file), parts, at, flags, is_append));
}

int open_at(int directory, const char* path, int flags, mode_t mode, Otherwise otherwise) {
  const bool follows = (flags & O_NOFOLLOW) == 0 && (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);
  FileCall file_call{Op::open,
                     {.option = static_cast<uint32_t>(flags), .mode = mode & ~creation_mask()},
                     follows ? 0 : AT_SYMLINK_NOFOLLOW};
  std::byte answer{};
  file_call.sent = file_call.room = {&answer, 1};
  guest::ScopedDescriptor placeholder{-1};
  const auto liveness_lock = [&](Store& store) -> int64_t {
    placeholder = guest::ScopedDescriptor{-1};
    placeholder = open_liveness_directory(store, flags);
    if (!placeholder) return placeholder.error() == EMFILE ? -EMFILE : -ENOTCONN;
    ThreadName unused;
    file_call.call.tether = files::liveness_lock_from(
        mix(cpu::ticks(), uint64_t{current_caller(false, unused).pid} << 32U | placeholder.get()));
    return guest::lock_bytes(placeholder.get(), F_RDLCK, file_call.call.tether, files::liveness_lock_size);
  };
  const auto open_plainly = [&](int its_directory, const char* its_path) {
    placeholder = guest::ScopedDescriptor{-1};
    return otherwise(its_directory, its_path);
  };
  Located place{directory, path, file_call.at_flags};
  const long handle = follow(place, file_call, liveness_lock, open_plainly);
  if (handle < 0 || file_call.store.empty()) return forget_file(static_cast<int>(handle));
  const long token = static_cast<long>(place.store->tag << files::handle_bits) | handle;
  if (system_call(SYS_lseek, placeholder.get(), token, SEEK_SET) != token)
    return static_cast<int>(fail_with(EOVERFLOW));
  const Opened file{place.store, static_cast<uint64_t>(handle), placeholder.get()};
  note_opened(file);
  if (answer == files::opened_through_link || place.path != path) learn_path(file);
  return placeholder.release();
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

off_t seek(Opened file, off_t offset, files::Seeking how) {
  FileCall file_call{Op::seek, {.first = offset, .option = uint32_t(how)}};
  return on_file(file, file_call);
}

int set_flags(Opened file, off_t flags) {
  if (seek(file, flags, files::Seeking::set_flags) < 0) return -1;
  system_call(SYS_fcntl, file.descriptor, F_SETFL, flags & O_APPEND);
  return 0;
}

guest::ScopedDescriptor open_through_kernel(const char* path, uint64_t node, int flags) {
  struct statfs system {};
  struct stat status {};
  const bool is_fuse = system_call(SYS_statfs, path, &system) == 0 && system.f_type == FUSE_SUPER_MAGIC;
  guest::ScopedDescriptor opened = is_fuse ? guest::open_scoped(path, flags) : guest::ScopedDescriptor{-ENOENT};
  const bool is_same = opened && guest::status_of(opened.get(), status) && status.st_ino == node;
  return is_same ? std::move(opened) : guest::ScopedDescriptor{-ENOENT};
}

}  // namespace weir::intercept::store
