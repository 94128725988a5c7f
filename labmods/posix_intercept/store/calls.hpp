// From a program's paths and descriptors to requests.
//
// An open file of a store is a placeholder: a descriptor of the runtime's liveness directory. Reading, writing or
// mapping a directory fails, so no call gets past the door unnoticed. The descriptor's offset is the file's token, and
// it holds a lock that ends at its last close. So it passes through dup, fork, exec or a socket with no help.
#pragma once

#include <sys/uio.h>

#include <weir/posix_files.hpp>

#include "guest/attach/stacks.hpp"
#include "guest/door/file_client.hpp"
#include "labmods/posix_intercept/store_door.hpp"
#include "labmods/posix_intercept/wrap.hpp"

namespace weir::intercept::store {

struct Store {
  std::atomic<guest::MappedStack*> stack;
  std::string_view path;
  const guest::Link* link;
  /// Stands for it in tokens.
  uint64_t tag;
  dev_t liveness_device;
  ino_t liveness_inode;

  [[nodiscard]] dev_t device() const;
};

std::span<Store> stores();
/// Null if no store has exactly this mount point.
Store* store_at(std::string_view mount_point);

/// An open file of a store, or none.
struct Opened {
  Store* store = nullptr;
  uint64_t handle = 0;
  int descriptor = -1;

  explicit operator bool() const { return store != nullptr; }
};

Opened opened_as(int descriptor);
void note_opened(Opened file);
/// For a descriptor of a store's.
void note_path(int descriptor, std::string_view path);

using guest::FileCall;

// These return as the C library does, with errno.

/// The C library's call, for a path that turns out to be the kernel's.
using Otherwise = FunctionRef<long(int directory, const char* path)>;

long on_path(int directory, const char* path, FileCall& file_call, Otherwise otherwise);
long on_two_paths(int directory, const char* path, int to_directory, const char* to_path, FileCall& file_call,
                  FunctionRef<long(int directory, const char* path, int to_directory, const char* to_path)> otherwise);
long on_file(Opened file, FileCall& file_call);
/// A negative offset is the file's position.
ssize_t transfer(Op op, Opened file, std::span<const iovec> parts, off_t offset, uint32_t flags = 0);
int open_at(int directory, const char* path, int flags, mode_t mode, Otherwise otherwise);
/// The path without links.
long find_whole_path(int directory, const char* path, guest::PathText& whole, FileCall& file_call, Otherwise otherwise);
off_t seek(Opened file, off_t offset, files::Seeking how);
/// As F_SETFL.
int set_flags(Opened file, off_t flags);
/// `pause` is as for FileClient::set_lock.
int set_lock(Opened file, const files::Lock& lock, FunctionRef<int(Duration)> pause);

/// Before a descriptor is closed, which ends the process's locks on its file.
void release_locks(int descriptor);
/// A descriptor of the same file through FUSE, where the stack is mounted so too; else negative.
guest::ScopedDescriptor open_through_kernel(const char* path, uint64_t node, int flags);

// A working directory in a store. The kernel's working directory is then a removed one, whose name identifies the
// store's. So it survives exec, and a relative path that the door does not see finds nothing.

struct WorkingDirectory {
  Store* store = nullptr;
  uint64_t node = 0;
};

WorkingDirectory working_directory();
void find_working_directory();

uint32_t creation_mask();
void note_creation_mask(mode_t mask);

struct Served {
  const char* name;
  void* function;
};

}  // namespace weir::intercept::store

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.

/// Begins the definition of `serve_NAME`, which a wrapper calls in place of the C library's, here `real_NAME`.
#define WEIR_SERVE(Returned, name, ...)                                                                                \
  [[maybe_unused]] constexpr ::weir::intercept::Next<#name, Returned(__VA_ARGS__), true> real_##name;                  \
  Returned serve_##name(__VA_ARGS__);                                                                                  \
  [[gnu::used, gnu::section("weir_served")]] const Served served_##name{#name, reinterpret_cast<void*>(serve_##name)}; \
  Returned serve_##name(__VA_ARGS__)

/// The wrapper of a function that only the door cares about. None takes more than six integers or pointers.
#define WEIR_WRAP_FOR_DOOR(name)                                                                    \
  WEIR_WRAP(long, name, long first, long second, long third, long fourth, long fifth, long sixth) { \
    return next_##name(first, second, third, fourth, fifth, sixth);                                 \
  }

// NOLINTEND(bugprone-macro-parentheses)
