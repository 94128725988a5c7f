#include "sharing.hpp"

#include <sys/resource.h>

#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/move_lock.hpp"
#include "placeholders.hpp"
#include "store_client.hpp"

namespace weir::intercept::store {
namespace {

using guest::PathText;
using guest::ScopedDescriptor;

template <class Visit>
void for_each_placeholder(Visit visit) {
  for (int descriptor = 0; descriptor < descriptors_end(); ++descriptor) {
    const File* entry = file_entry(descriptor);
    if (entry != nullptr && token_in(*entry).is_placeholder()) visit(descriptor, *entry);
  }
}

/// Makes the file's descriptor and its duplicates refer to what `successor` does.
void replace(const Opened& file, int successor, Token token) {
  token.is_readable = file.token.is_readable;
  token.store = file.token.store;
  token.has_duplicates = file.token.has_duplicates;
  const auto replace_one = [&](int descriptor) {
    const bool closes_at_exec = (system_call(SYS_fcntl, descriptor, F_GETFD) & FD_CLOEXEC) != 0;
    guest::uninterrupted(SYS_dup3, successor, descriptor, closes_at_exec ? O_CLOEXEC : 0);
    if (File* entry = writable_entry(descriptor)) release(entry->token.exchange(token.bits()));
  };
  if (file.token.has_duplicates == 0) return replace_one(file.descriptor);
  for_each_placeholder([&](int descriptor, const File& entry) {
    if (token_in(entry).is_same_file(file.token)) replace_one(descriptor);
  });
}

bool is_file(const struct stat& status, const Opened& file, uint64_t node) {
  return status.st_dev == kernel_device(*file.store) && status.st_ino == node;
}

/// With `is_alias`, the file no longer has that name, and another file may.
ScopedDescriptor open_if_same(const PathText& path, bool is_alias, const Opened& file, const files::Call& facts) {
  struct stat status {};
  const auto look = [&] {
    return guest::status_at(AT_FDCWD, path.c_str(), status, guest::Freshness::cached, AT_SYMLINK_NOFOLLOW);
  };
  if (is_alias && (!look() || !is_file(status, file, facts.status.node))) return ScopedDescriptor{-ENOENT};
  // A pipe may have taken the name just now.
  ScopedDescriptor opened = guest::open_scoped(path.c_str(), static_cast<int>(facts.mode & ~O_NOATIME) | O_NONBLOCK);
  if (!opened || !guest::status_of(opened.get(), status) || !is_file(status, file, facts.status.node))
    return ScopedDescriptor{-ENOENT};
  // This lookup fails, and the kernel then shows the file as deleted.
  if (is_alias) look();
  system_call(SYS_fcntl, opened.get(), F_SETFL, facts.mode & ~O_NOATIME);
  if (S_ISREG(status.st_mode) && facts.first != 0) system_call(SYS_lseek, opened.get(), facts.first, SEEK_SET);
  return opened;
}

/// Returns false if the descriptor stays as it is.
bool move_locked(const Opened& file) {
  const ScopedDescriptor opened = reopen_through_kernel(file);
  if (opened) replace(file, opened.get(), Token{Token::Kind::kernel});
  return static_cast<bool>(opened);
}

/// Returns false if the descriptor stays as it is.
bool give_handle(const Opened& file) {
  FileCall file_call{.op = Op::open, .flags = files::flag::takes_over};
  const ScopedDescriptor placeholder =
      open_locked_placeholder(*file.store, static_cast<int>(file.own->flags) | O_CLOEXEC, file_call.call.tether);
  const int64_t handle = placeholder ? StoreClient{*file.store, false}.send(file_call, place_of(file)) : -1;
  if (handle < 0 || !mark_placeholder(placeholder.get(), *file.store, static_cast<uint64_t>(handle))) return false;
  replace(file, placeholder.get(), Token{Token::Kind::handle, 0, static_cast<uint64_t>(handle)});
  return true;
}

/// Sharing a file takes a few more descriptors for a moment, which a process at its soft limit lacks.
bool share_own_file(const Opened& file) {
  if (give_handle(file)) return true;
  rlimit limit{};
  if (system_call(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit) != 0 || limit.rlim_cur == limit.rlim_max)
    return false;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  system_call(SYS_prlimit64, 0, RLIMIT_NOFILE, &raised, nullptr);
  const bool is_shared = move_locked(file) || give_handle(file);
  system_call(SYS_prlimit64, 0, RLIMIT_NOFILE, &limit, nullptr);
  return is_shared;
}

void warn_of_unshared(const Store& store) {
  static constinit std::atomic<bool> has_warned{false};
  if (has_warned.exchange(true)) return;
  guest::MessageText message;
  (message << "warning: an open file under ").append_escaped(store.path);
  guest::say((message << " cannot be shared with another process: this process or the store has too many open").view());
}

/// Calls `change` with the descriptor's file, while no other thread uses its position.
template <class Change>
void change_alone(int descriptor, Change change) {
  const KeptErrno kept;
  const Opened before = opened_as(descriptor);
  if (!before) return;
  const Move move{move_lock_of(before.token), Move::Need::required};
  if (const Opened file = opened_as(descriptor); file.token.is_same_file(before.token)) change(file);
}

}  // namespace

ScopedDescriptor reopen_through_kernel(const Opened& file) {
  if (kernel_device(*file.store) == 0) return ScopedDescriptor{-ENODEV};
  PathText path;
  FileCall file_call{.op = Op::close,
                     .call = {.option = uint32_t(files::Closing::handing_over)},
                     .room = {reinterpret_cast<std::byte*>(path.data()), PathText::max_size}};
  const guest::Place place = place_of(file);
  const int64_t size = StoreClient{*file.store, false}.send(file_call, place);
  if (size < 0) return ScopedDescriptor{size};
  const files::Call& facts = file_call.call;
  const std::string_view top = file.store->path;
  const bool is_alias = size == 0 && facts.status.node != files::root;
  if (is_alias || top.size() + size > PathText::max_size) {
    path.resize(0);
    path << place.path;
  } else {
    std::memmove(path.data() + top.size(), path.data(), static_cast<size_t>(size));
    std::ranges::copy(top, path.data());
    path.resize(top.size() + size);
  }
  if (ScopedDescriptor opened = open_if_same(path, is_alias, file, facts)) return opened;
  path.resize(0);
  path << top << '/' << files::handed_over_prefix << static_cast<long>(facts.status.node);
  return open_if_same(path, true, file, facts);
}

bool move_to_kernel(int descriptor) {
  change_alone(descriptor, [](const Opened& file) {
    // The locks of a handle would end with it.
    if (file.token.is_private != 0 || !has_locked_handles) move_locked(file);
  });
  return !opened_as(descriptor);
}

Opened shared(int descriptor) {
  change_alone(descriptor, [](const Opened& file) {
    if (file.token.is_private == 0 || move_locked(file)) return;
    if (file.own != nullptr) {
      if (!share_own_file(file)) warn_of_unshared(*file.store);
      return;
    }
    Token token = file.token;
    token.is_private = 0;
    const ScopedDescriptor same{system_call(SYS_fcntl, file.descriptor, F_DUPFD_CLOEXEC, 0)};
    if (same) replace(file, same.get(), token);
  });
  return opened_as(descriptor);
}

void share_all_of(uint64_t node) {
  for_each_placeholder([=](int descriptor, const File& entry) {
    if (entry.node == node && token_in(entry).is_private != 0) shared(descriptor);
  });
}

void share(int descriptor) {
  if (is_open() && !is_in_vfork_child()) shared(descriptor);
}

void share_all(Sharing which) {
  if (!is_open() || is_in_vfork_child()) return;
  // A store that is out of room takes long to say so, and would say so again.
  const Store* full = nullptr;
  for_each_placeholder([&](int descriptor, const File& entry) {
    if (token_in(entry).is_private == 0 || (full != nullptr && opened_as(descriptor).store == full)) return;
    if (which != Sharing::all && (system_call(SYS_fcntl, descriptor, F_GETFD) & FD_CLOEXEC) != 0) return;
    if (const Opened file = shared(descriptor); file.own != nullptr) full = file.store;
  });
}

void leave_all_to_kernel() {
  if (!is_open()) return;
  opens_through_kernel = true;
  for_each_placeholder([](int descriptor, const File& /*entry*/) { move_to_kernel(descriptor); });
}

int give_to_kernel(int descriptor, std::string_view what) {
  const Opened file = is_open() ? opened_as(descriptor) : Opened{};
  if (!file || move_to_kernel(descriptor)) return 0;
  say_that_fuse_is_needed(*file.store, what);
  return EOPNOTSUPP;
}

}  // namespace weir::intercept::store
