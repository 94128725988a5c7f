#include "placeholders.hpp"

#include <weir/hash.hpp>
#include <weir/stack_environment.hpp>

#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/process.hpp"

namespace weir::intercept::store {
namespace {

/// Duplicating a descriptor takes a third of the time of opening a directory. So a process that opens many files keeps
/// one descriptor, the prototype. The program may close it or replace it at any time.
constexpr uint32_t opens_before_prototype = 16;
/// Out of the way of a program that expects the lowest numbers, and within the kernel's first table of descriptors.
constexpr int least_prototype_number = 56;

[[gnu::noinline]] guest::ScopedDescriptor open_liveness_directory(const Store& store, int flags) {
  guest::FixedText<1024> path;
  path << store.link->directory << '/' << liveness_directory_name;
  guest::ScopedDescriptor opened{
      system_call(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_DIRECTORY | (flags & (O_CLOEXEC | O_APPEND)))};
  if (opened || opened.error() == EMFILE) return opened;
  opened = guest::open_segment(*store.link, liveness_directory_name, false);
  if (opened && (flags & O_CLOEXEC) == 0) system_call(SYS_fcntl, opened.get(), F_SETFD, 0);
  if (opened && (flags & O_APPEND) != 0) system_call(SYS_fcntl, opened.get(), F_SETFL, O_APPEND);
  return opened || opened.error() == EMFILE ? std::move(opened) : guest::ScopedDescriptor{-ENOTCONN};
}

/// -1 if the store has none.
int prototype_of(const Store& store) {
  const int descriptor = store.prototype.load(std::memory_order_relaxed);
  return is_prototype(descriptor) ? descriptor : -1;
}

}  // namespace

bool is_prototype(int descriptor) {
  const File* entry = descriptor > 0 ? file_entry(descriptor) : nullptr;
  return entry != nullptr && token_in(*entry).kind == Token::Kind::prototype;
}

guest::ScopedDescriptor open_bare_placeholder(Store& store, int flags) {
  // Duplicates share their O_APPEND.
  if ((flags & O_APPEND) != 0) return open_liveness_directory(store, flags);
  if (const int prototype = prototype_of(store); prototype >= 0) {
    const int command = (flags & O_CLOEXEC) != 0 ? F_DUPFD_CLOEXEC : F_DUPFD;
    guest::ScopedDescriptor duplicate{system_call(SYS_fcntl, prototype, command, 0)};
    if (duplicate) return duplicate;
    close_prototypes();
  }
  guest::ScopedDescriptor opened = open_liveness_directory(store, flags);
  if (!opened || ++store.opens_without_prototype != opens_before_prototype) return opened;
  guest::ScopedDescriptor prototype{system_call(SYS_fcntl, opened.get(), F_DUPFD_CLOEXEC, least_prototype_number)};
  if (File* entry = writable_entry(forget_file(prototype.get()))) {
    entry->token = Token{Token::Kind::prototype}.bits();
    store.prototype = prototype.release();
  }
  store.opens_without_prototype = 0;
  return opened;
}

guest::ScopedDescriptor open_locked_placeholder(const Store& store, int flags, uint64_t& liveness_lock) {
  guest::ScopedDescriptor placeholder = open_liveness_directory(store, flags);
  if (!placeholder) return placeholder;
  liveness_lock = files::liveness_lock_from(mix(cpu::ticks(), uint64_t{process_caller.pid} << 32U | placeholder.get()));
  const long error = guest::lock_bytes(placeholder.get(), F_RDLCK, liveness_lock, files::liveness_lock_size);
  return error == 0 ? std::move(placeholder) : guest::ScopedDescriptor{error};
}

bool mark_placeholder(int placeholder, const Store& store, uint64_t handle) {
  const auto offset = static_cast<long>(store.tag << files::handle_bits | handle);
  return system_call(SYS_lseek, placeholder, offset, SEEK_SET) == offset;
}

void close_prototypes() {
  for (Store& store : stores()) {
    if (const int prototype = prototype_of(store); prototype >= 0 && !is_in_vfork_child())
      system_call(SYS_close, forget_file(prototype));
  }
}

}  // namespace weir::intercept::store
