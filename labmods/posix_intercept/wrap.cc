// Finds what a wrapper hides. A program may bring an older glibc, which lacks some of the wrapped functions. It then
// finds the wrappers when it looks for them by dlsym or a weak reference, so each needs something to call.
#include "wrap.hpp"

#include <unistd.h>

#include <string_view>

#include "guest/attach/kernel.hpp"

// Clang's tables of virtual functions name this, and would otherwise bring the C++ library into every program.
extern "C" [[gnu::visibility("hidden")]] void __cxa_pure_virtual() { __builtin_trap(); }

namespace weir::intercept {
namespace {

template <long number>
long by_system_call(long first, long second, long third, long fourth, long fifth, long sixth) {
  return with_errno(system_call(number, first, second, third, fourth, fifth, sixth));
}

/// The kernel takes the offset in two halves, and ignores the second.
template <long number>
long by_vector_call(long descriptor, long parts, long count, long offset, long flags) {
  return by_system_call<number>(descriptor, parts, count, offset, 0, flags);
}

template <int flags>
long status_by_path(const char* path, void* status) {
  return with_errno(system_call(SYS_newfstatat, AT_FDCWD, path, status, flags));
}

long make_node(const char* path, long mode, long device) {
  return with_errno(system_call(SYS_mknodat, AT_FDCWD, path, mode, device));
}

long fail_with_errno() { return fail_with(ENOSYS); }
int return_error() { return ENOSYS; }

template <class Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

void* stand_in(std::string_view name) {
  const std::initializer_list<std::pair<std::string_view, void*>> known{
      {"stat64", address_of(status_by_path<0>)},
      {"lstat64", address_of(status_by_path<AT_SYMLINK_NOFOLLOW>)},
      {"fstat64", address_of(by_system_call<SYS_fstat>)},
      {"fstatat64", address_of(by_system_call<SYS_newfstatat>)},
      {"statx", address_of(by_system_call<SYS_statx>)},
      {"mknod", address_of(make_node)},
      {"mknodat", address_of(by_system_call<SYS_mknodat>)},
      {"renameat2", address_of(by_system_call<SYS_renameat2>)},
      {"openat2", address_of(by_system_call<SYS_openat2>)},
      {"getdents64", address_of(by_system_call<SYS_getdents64>)},
      {"copy_file_range", address_of(by_system_call<SYS_copy_file_range>)},
      {"memfd_create", address_of(by_system_call<SYS_memfd_create>)},
      {"close_range", address_of(by_system_call<SYS_close_range>)},
      {"execveat", address_of(by_system_call<SYS_execveat>)},
      {"open_tree", address_of(by_system_call<SYS_open_tree>)},
      {"move_mount", address_of(by_system_call<SYS_move_mount>)},
      {"fspick", address_of(by_system_call<SYS_fspick>)},
      {"fsconfig", address_of(by_system_call<SYS_fsconfig>)},
      {"mount_setattr", address_of(by_system_call<SYS_mount_setattr>)},
      {"pkey_mprotect", address_of(by_system_call<SYS_pkey_mprotect>)},
      {"preadv64v2", address_of(by_vector_call<SYS_preadv2>)},
      {"pwritev64v2", address_of(by_vector_call<SYS_pwritev2>)},
      {"closefrom", address_of(guest::close_from)},
      {"_Fork", address_of(::fork)},
      {"pidfd_spawn", address_of(return_error)},
      {"pidfd_spawnp", address_of(return_error)}};
  for (const auto& [its_name, function] : known) {
    if (its_name == name) return function;
  }
  return address_of(fail_with_errno);
}

}  // namespace

void* wrapped_function(const char* name, const char* version, bool is_past_door, bool& is_final) {
  if (*version == '\0') version = nullptr;
  void* found = is_past_door ? next_symbol(name, version) : store::function_beneath(name, is_final);
  if (found != nullptr) return found;
  const std::string_view text = name;
  if (text == "fcntl64") return next_symbol("fcntl");
  if (text == "fts64_read") return next_symbol("fts_read");
  if (text == "fts64_open") return next_symbol("fts_open");
  // Before glibc 2.34, some are in librt, libdl and the like, which may come after the C library or be loaded later.
  found = symbol_after_libc(name, version);
  is_final = is_final && found != nullptr;
  return found != nullptr ? found : stand_in(text);
}

}  // namespace weir::intercept
