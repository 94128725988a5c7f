#include "calls.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <weir/hash.hpp>
#include <weir/stack_environment.hpp>

#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/paths.hpp"
#include "labmods/posix_intercept/pointers.hpp"
#include "labmods/posix_intercept/process.hpp"
#include "transport.hpp"

namespace weir::intercept::store {
namespace {

using files::Call;
using guest::PathText;

constexpr int most_links = 40;

long with_errno(int64_t result) { return result < 0 ? fail_with(static_cast<int>(-result)) : result; }

/// The path by which the descriptor was opened, for rules to match. The store's own, if this process does not know it.
std::string_view known_path(Opened file) {
  const File* entry = file_entry(file.descriptor);
  const bool has_path = entry != nullptr && entry->state >= File::State::named && entry->state != File::State::other;
  return has_path && guest::is_within(entry->path(), file.store->path) ? entry->path() : file.store->path;
}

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

  /// After a store has said that the path leads out of it, to `outside`.
  void go_on_to(const char* outside, int at_flags) {
    const std::string_view mount = store->path;
    const bool is_absolute = *outside == '/';
    rewritten.resize(0);
    if (!is_absolute) rewritten << std::string_view{mount.data(), mount.rfind('/')};
    rewritten << (is_absolute ? outside : outside + std::strlen(".."));
    if (rewritten.size() == 0) rewritten << '/';
    directory = AT_FDCWD;
    path = rewritten.c_str();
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
    for (Store& each : stores()) store = each.path.data() == mount.data() ? &each : store;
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
  PathText rewritten;
};

/// A path that leads outside is followed in `from` or `to`, and the result is then `leads_outside`.
int64_t send(Store& store, FileCall& file_call, std::string_view path, Located* from = nullptr, Located* to = nullptr) {
  if (!is_readable(file_call.sent.data(), file_call.sent.size())) return -EFAULT;
  const size_t size = sizeof(Call) + std::max({file_call.sent.size(), file_call.room.size(), files::longest_path + 1});
  Borrowed queue{store, size};
  if (!queue) return -ENOTCONN;
  std::byte* payload = queue.data() + sizeof(Call);
  std::memcpy(queue.data(), &file_call.call, sizeof(Call));
  std::copy_n(file_call.sent.data(), file_call.sent.size(), payload);
  const uint32_t flags =
      file_call.flags | ((file_call.at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? files::flag::no_follow : 0);
  const int64_t result =
      queue.exchange({.size = size, .flags = flags, .op = file_call.op}, path,
                     from != nullptr ? from->descriptor : file_call.descriptor,
                     to != nullptr ? to->text.view() : file_call.target, to != nullptr ? to->descriptor : -1);
  if (result == files::leads_outside && from != nullptr) {
    const bool is_target = to != nullptr && reinterpret_cast<const Call*>(queue.data())->is_about_target != 0;
    (is_target ? to : from)
        ->go_on_to(reinterpret_cast<const char*>(payload), is_target ? AT_SYMLINK_NOFOLLOW : file_call.at_flags);
    return result;
  }
  file_call.store = &store;
  if (result >= 0) std::memcpy(&file_call.call, queue.data(), sizeof(Call));
  const auto length = static_cast<size_t>(std::clamp<int64_t>(result, 0, std::ssize(file_call.room)));
  if (!is_writable(file_call.room.data(), length)) return -EFAULT;
  std::copy_n(payload, length, file_call.room.begin());
  return result;
}

/// A mount point need not exist, nor the directories above it. Programs that resolve paths themselves look at each.
Store* store_below(const Located& place) {
  for (Store& store : stores()) {
    if (place.text.size() > 0 && guest::is_within(store.path, place.text.view())) return &store;
  }
  return nullptr;
}

long follow(Located& place, FileCall& file_call, FunctionRef<int64_t(Store&)> prepare, Otherwise otherwise) {
  for (int links = 0; links < most_links; ++links) {
    if (place.store == nullptr) {
      const long result = otherwise(place.directory, place.path);
      const bool only_looks = file_call.op == Op::stat || file_call.op == Op::access ||
                              (file_call.op == Op::readlink && file_call.flags == 0);
      const bool may_pretend = result < 0 && errno == ENOENT && only_looks;
      Store* below = may_pretend ? store_below(place) : nullptr;
      file_call.call.start = {};
      return below != nullptr ? with_errno(send(*below, file_call, "")) : result;
    }
    file_call.call.start = place.start;
    int64_t result = prepare(*place.store);
    if (result >= 0) result = send(*place.store, file_call, place.text.view(), &place);
    if (result != files::leads_outside) return with_errno(result);
  }
  return fail_with(ELOOP);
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
  PathText inner;
  FileCall file_call{.op = Op::readlink,
                     .call = {.start = {.handle = file.handle, .skipped = file.store->path.size()}},
                     .at_flags = AT_SYMLINK_NOFOLLOW,
                     .room = {reinterpret_cast<std::byte*>(inner.data()), PathText::max_size - file.store->path.size()},
                     .flags = files::flag::whole_path,
                     .descriptor = file.descriptor};
  const int64_t size =
      std::clamp<int64_t>(send(*file.store, file_call, file.store->path), 0, std::ssize(file_call.room));
  PathText whole;
  // With only a slash after the store's path, a file that has no name is not asked for again.
  whole << (file.store->path == "/" && size > 0 ? "" : file.store->path)
        << (size > 0 ? std::string_view{inner.data(), static_cast<size_t>(size)} : "/");
  note_path(file.descriptor, whole.view());
}

/// Copies `size` bytes between `flat` and the parts, after the first `skipped` of those.
void copy_parts(Op op, std::span<const iovec> parts, size_t skipped, std::byte* flat, size_t size) {
  for (const iovec& part : parts) {
    const size_t start = std::min(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, size);
    std::byte* bytes = static_cast<std::byte*>(part.iov_base) + start;
    if (length > 0) op == Op::read ? std::memcpy(bytes, flat, length) : std::memcpy(flat, bytes, length);
    skipped -= start;
    flat += length;
    size -= length;
  }
}

/// How many of those bytes come before the first that `op` cannot use.
size_t accessible_bytes(Op op, std::span<const iovec> parts, size_t skipped, size_t size) {
  size_t good = 0;
  for (const iovec& part : parts) {
    const size_t start = std::min(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, size - good);
    const size_t accessible = accessible_length(static_cast<std::byte*>(part.iov_base) + start, length,
                                                op == Op::read ? Access::write : Access::read);
    good += accessible;
    if (accessible < length) break;
    skipped -= start;
  }
  return good;
}

}  // namespace

long fail_with(int error_number) {
  errno = error_number;
  return -1;
}

long on_path(int directory, const char* path, FileCall& file_call, Otherwise otherwise) {
  Located place{directory, path, file_call.at_flags};
  return follow(
      place, file_call, [](Store& /*store*/) -> int64_t { return 0; }, otherwise);
}

long on_two_paths(int directory, const char* path, int to_directory, const char* to_path, FileCall& file_call,
                  FunctionRef<long(int, const char*, int, const char*)> otherwise) {
  Located from{directory, path, file_call.at_flags};
  Located to{to_directory, to_path, AT_SYMLINK_NOFOLLOW};
  for (int links = 0; links < most_links; ++links) {
    if (from.store == nullptr && to.store == nullptr)
      return otherwise(from.directory, from.path, to.directory, to.path);
    if (from.store == to.store) {
      file_call.call.start = from.start;
      file_call.call.target_start = to.start;
      const int64_t result = send(*from.store, file_call, from.text.view(), &from, &to);
      if (result != files::leads_outside) return with_errno(result);
      continue;
    }
    const auto leads_outside = [](Located& place, int at_flags) {
      FileCall probe{Op::stat, {place.start}, at_flags};
      return place.store != nullptr && send(*place.store, probe, place.text.view(), &place) == files::leads_outside;
    };
    if (!leads_outside(from, file_call.at_flags) && !leads_outside(to, AT_SYMLINK_NOFOLLOW)) {
      if (!is_readable_text(path, SIZE_MAX) || !is_readable_text(to_path, SIZE_MAX)) return fail_with(EFAULT);
      return fail_with(*path == '\0' || *to_path == '\0' ? ENOENT : EXDEV);
    }
  }
  return fail_with(ELOOP);
}

long on_file(Opened file, FileCall& file_call) {
  const std::string_view path = known_path(file);
  file_call.call.start = {.handle = file.handle, .skipped = path.size()};
  file_call.descriptor = file.descriptor;
  return with_errno(send(*file.store, file_call, path));
}

ssize_t transfer(Op op, Opened file, std::span<const iovec> parts, off_t offset, uint32_t flags) {
  size_t total = 0;
  for (const iovec& part : parts) {
    if (__builtin_add_overflow(total, part.iov_len, &total) || total > SSIZE_MAX) return fail_with(EINVAL);
  }
  if (known_path(file).size() == file.store->path.size()) learn_path(file);
  // Another's append must not land in the middle of this one.
  const bool stays_whole =
      op == Op::write && total > large_room &&
      ((flags & files::flag::append) != 0 || (system_call(SYS_fcntl, file.descriptor, F_GETFL) & O_APPEND) != 0);
  const size_t piece = std::min(total, stays_whole ? files::largest_transfer : large_room);
  Borrowed queue{*file.store, piece};
  if (!queue) return fail_with(queue.refusal());
  for (size_t done = 0;;) {
    // As in the kernel, a bad address cuts the call short, and fails it only if nothing has moved.
    const size_t wanted = std::min(total - done, piece);
    // A read's buffer is often far larger than the file, so only its first byte is checked beforehand.
    size_t size = accessible_bytes(op, parts, done, op == Op::write ? wanted : std::min<size_t>(wanted, 1));
    if (size == 0 && wanted > 0) return done > 0 ? static_cast<ssize_t>(done) : fail_with(EFAULT);
    if (op == Op::read) size = wanted;
    if (op == Op::write) copy_parts(op, parts, done, queue.data(), size);
    const uint64_t at = offset < 0 ? files::at_position : static_cast<uint64_t>(offset) + done;
    const int64_t moved =
        queue.exchange({.offset = at, .size = size, .argument = file.handle, .flags = flags, .op = op},
                       known_path(file), file.descriptor);
    if (moved < 0) return done > 0 ? static_cast<ssize_t>(done) : with_errno(moved);
    if (op == Op::read) {
      const size_t arrived = std::min(size, static_cast<size_t>(moved));
      const size_t fitting = accessible_bytes(op, parts, done, arrived);
      copy_parts(op, parts, done, queue.data(), fitting);
      if (fitting < arrived) {
        if (offset < 0) seek(file, -static_cast<off_t>(arrived - fitting), files::Seeking::current);
        return static_cast<ssize_t>(done + fitting);
      }
    }
    done += static_cast<size_t>(moved);
    if (done >= total || static_cast<size_t>(moved) < wanted) return static_cast<ssize_t>(done);
  }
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
        mix(Spin::ticks(), uint64_t{current_caller(false, unused).pid} << 32U | placeholder.get()));
    return lock_bytes(placeholder.get(), F_RDLCK, file_call.call.tether, files::liveness_lock_size);
  };
  const auto open_plainly = [&](int its_directory, const char* its_path) {
    placeholder = guest::ScopedDescriptor{-1};
    return otherwise(its_directory, its_path);
  };
  Located place{directory, path, file_call.at_flags};
  const long handle = follow(place, file_call, liveness_lock, open_plainly);
  if (handle < 0 || file_call.store == nullptr) return forget_file(static_cast<int>(handle));
  const long token = static_cast<long>(file_call.store->tag << files::handle_bits) | handle;
  if (system_call(SYS_lseek, placeholder.get(), token, SEEK_SET) != token)
    return static_cast<int>(fail_with(EOVERFLOW));
  const Opened file{file_call.store, static_cast<uint64_t>(handle), placeholder.get()};
  note_opened(file);
  if (answer == files::opened_through_link) learn_path(file);
  return placeholder.release();
}

long find_whole_path(int directory, const char* path, PathText& whole, FileCall& file_call, Otherwise otherwise) {
  PathText inner;
  file_call.op = Op::readlink;
  file_call.flags = files::flag::whole_path;
  file_call.room = {reinterpret_cast<std::byte*>(inner.data()), PathText::max_size};
  const long size = on_path(directory, path, file_call, otherwise);
  file_call.room = {};
  if (size < 0 || file_call.store == nullptr) return size;
  const std::string_view mount = file_call.store->path;
  if (mount.size() + static_cast<size_t>(size) > PathText::max_size) return fail_with(ENAMETOOLONG);
  whole << (mount == "/" && size > 0 ? "" : mount) << std::string_view{inner.data(), static_cast<size_t>(size)};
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
