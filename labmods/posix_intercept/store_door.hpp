// The door to stacks that hold their own files, as the rest of the interposer sees it.
//
// It lies beneath the wrappers, where the C library would be: a wrapper's `next_NAME` is the door's function of that
// name, in a process that had such a stack when it started. Other processes pay nothing for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>

#include "guest/attach/fixed_text.hpp"

namespace weir::intercept::store {

/// Once the stacks are mapped.
void open_door();
bool is_open();

/// What a wrapper is to call. `is_final` says whether the answer may be kept.
void* function_beneath(const char* name, bool& is_final);

/// The mount point of the stack that has this path, or whose file this descriptor stands for; else empty.
std::string_view mount_of(std::string_view path);
std::string_view mount_of(int descriptor);
/// After an open: true if the file is a store's, which is then remembered with no call to the kernel.
bool keeps_opened(int descriptor, std::string_view path);
/// False unless the working directory is in such a stack.
bool append_working_directory(guest::PathText& path);

// What the table of open files tells the door.

/// A descriptor with this File::token has been closed.
void release(uint64_t token);
void note_duplicate(int original, int copy);
/// To be pinned while the descriptor is duplicated; null unless it is a placeholder.
std::atomic<uint32_t>* move_lock_of_placeholder(int descriptor);

// A placeholder serves only the interposer of the process that has opened it. See store/sharing.hpp.

enum class Sharing : bool { all, kept_at_exec };

/// Before another process gets the descriptors, or this one loses its rights.
void share(int descriptor);
void share_all(Sharing which = Sharing::all);
/// Before the process begins to make calls that no wrapper sees. It gets the kernel's own descriptors from then on.
void leave_all_to_kernel();
/// Before a call that only the kernel can serve, which `what` names. Each returns 0, or says why not and returns an
/// errno.
int give_to_kernel(int descriptor, std::string_view what);
int give_path_to_kernel(int directory, const char* path, std::string_view what);

void after_fork_in_child();
void after_change_of_user();

/// How stdio reaches the kernel, as glibc's jump tables have it.
struct StreamSlots {
  ssize_t (*read)(FILE* stream, void* buffer, ssize_t size);
  ssize_t (*write)(FILE* stream, const void* buffer, ssize_t size);
  off64_t (*seek)(FILE* stream, off64_t offset, int whence);
  int (*close)(FILE* stream);
};

/// Functions that serve the door's streams, and hand others to `libcs`.
StreamSlots serve_streams(const StreamSlots& libcs);

}  // namespace weir::intercept::store
