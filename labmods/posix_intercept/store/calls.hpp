// From a program's paths and descriptors to answers from the store's shared cache, or else to requests.
//
// An open file of a store is a placeholder: see placeholders.hpp. Where the store is mounted through FUSE, the door
// serves only the common calls, and leaves the others to the kernel: see sharing.hpp.
#pragma once

#include <sys/uio.h>

#include <weir/posix_files.hpp>

#include "guest/attach/stacks.hpp"
#include "guest/door/cache_reader.hpp"
#include "guest/door/file_client.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/move_lock.hpp"
#include "labmods/posix_intercept/store_door.hpp"
#include "labmods/posix_intercept/wrap.hpp"
#include "token.hpp"

namespace weir::intercept::store {

struct Store {
  std::atomic<guest::MappedStack*> stack;
  std::string_view path;
  const guest::Link* link;
  /// Stands for it in the offsets of placeholders.
  uint64_t tag;
  dev_t liveness_device;
  ino_t liveness_inode;
  /// The StateHeader::vfs_device that was last checked, and that device if this process can use its mount.
  std::atomic<uint32_t> checked_device;
  std::atomic<uint32_t> usable_device;
  guest::CacheReader cache;
  std::atomic<int> prototype;
  std::atomic<uint32_t> opens_without_prototype;
  std::atomic<bool> lacks_chunks;
  std::atomic<bool> has_said_that_fuse_is_needed;

  /// As `st_dev`.
  [[nodiscard]] dev_t device();
};

std::span<Store> stores();
/// Null if no store has exactly this mount point.
Store* store_at(std::string_view mount_point);
/// The device of the store's FUSE mount; 0 if this process cannot use one.
dev_t kernel_device(Store& store);
/// Null unless this process may read the store's shared cache.
const guest::MappedCache* cache_of(Store& store);
guest::ScopedDescriptor open_part(Store& store, SegmentName::Part part);
void say_that_fuse_is_needed(Store& store, std::string_view what);

/// A descriptor of a store's file. It is true only for a placeholder; for the kernel's own it has a `store` too.
struct Opened {
  Store* store = nullptr;
  uint64_t handle = 0;
  int descriptor = -1;
  /// 0 if it is not known.
  uint64_t node = 0;
  Token token{};
  /// Null unless it is an own file.
  OpenFile* own = nullptr;

  explicit operator bool() const { return token.is_placeholder(); }
};

inline Token token_in(const File& entry) { return Token::from(entry.token.load(std::memory_order_acquire)); }
Opened opened_as(int descriptor);
/// Returns false if the table has no entry for the descriptor.
bool note_opened(int descriptor, const Store& store, Token token, uint64_t node);
/// For a descriptor of a store's.
void note_path(int descriptor, std::string_view path);
MoveLock& move_lock_of(Token token);
guest::Place place_of(const Opened& file);

/// Whether the process has locked any store's file, and any through a handle. One that has not need not tell a store
/// when it closes a file.
extern constinit std::atomic<bool> has_locked;
extern constinit std::atomic<bool> has_locked_handles;
extern constinit std::atomic<bool> opens_through_kernel;

using guest::FileCall;

/// For work on the side of a call, which must not change what the call reports.
class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  ~KeptErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

// These return as the C library does, with errno.

/// The C library's call, for a path that turns out to be the kernel's.
using Otherwise = FunctionRef<long(int directory, const char* path)>;

long on_path(int directory, const char* path, FileCall& file_call, Otherwise otherwise);
long on_two_paths(int directory, const char* path, int to_directory, const char* to_path, FileCall& file_call,
                  FunctionRef<long(int directory, const char* path, int to_directory, const char* to_path)> otherwise);
long on_file(const Opened& file, FileCall& file_call);
/// `serve` for a placeholder, and `real` for the kernel's own descriptor, which a placeholder may have to become.
long on_descriptor(int descriptor, FunctionRef<long(const Opened& file)> serve, FunctionRef<long()> real);
/// A negative offset is the file's position. `real` is as for `on_descriptor`.
ssize_t transfer(Op op, int descriptor, std::span<const iovec> parts, off_t offset, uint32_t flags,
                 FunctionRef<long()> real);
int open_at(int directory, const char* path, int flags, mode_t mode, Otherwise otherwise);
/// The path without links.
long find_whole_path(int directory, const char* path, guest::PathText& whole, FileCall& file_call, Otherwise otherwise);
/// Whether it is the link in /proc of a descriptor or a working directory, and the kernel would give a wrong path for
/// it.
bool names_own_link(const char* path);
off_t seek(const Opened& file, off_t offset, files::Seeking how);
/// As F_SETFL.
int set_flags(const Opened& file, off_t flags);

/// Makes a call that closes a descriptor, which ends the process's locks on its file.
long closing(int descriptor, FunctionRef<long()> close);

// A working directory in a store. With no mount, the kernel's working directory is then a removed one, whose name
// identifies the store's. So it survives exec, and a relative path that the door does not see finds nothing.

struct WorkingDirectory {
  Store* store = nullptr;
  uint64_t node = 0;
};

WorkingDirectory working_directory();
/// The kernel's directory that stands for a store's; a negated errno if none can be made.
guest::ScopedDescriptor open_marker(const Store& store, uint64_t node);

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
