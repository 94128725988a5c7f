#include "metadata.hpp"

#include "deep_binding.hpp"
#include "files.hpp"
#include "governed_call.hpp"
#include "page_cache.hpp"
#include "paths.hpp"
#include "pointers.hpp"
#include "stat_route.hpp"
#include "store_door.hpp"

namespace weir::intercept {
namespace {

/// OPENAT2_REGULAR and EFTYPE, from Linux 7.2 on. They save asking afterwards what kind of file was opened.
constexpr uint64_t only_if_regular = 1ULL << 32U;
constexpr int wrong_file_type = 134;

WEIR_USED_AT_START constinit std::atomic<bool> may_use_openat2{false};
constinit std::atomic<bool> may_ask_for_regular{true};

/// Makes the call if some stack governs it, or in any case if `is_last_resort`.
[[gnu::always_inline]] inline std::optional<long> make_call(GovernedCall& governed, FunctionRef<long()> call,
                                                            bool is_last_resort) {
  if (governed.admit({.calls = 1}) == GovernedCall::Outcome::ungoverned && !is_last_resort) return std::nullopt;
  if (governed.refusal() != 0) {
    errno = governed.refusal();
    return -1;
  }
  const long result = call();
  governed.finish(result_or_errno(result));
  return result;
}

[[gnu::noinline]] std::optional<long> call_on_path(Op op, std::string_view path, FunctionRef<long()> call,
                                                   bool is_last_resort = true, StopCheck stop = {}) {
  CallOn<1> governed{{Side{path, op}}, 0_B, stop};
  return make_call(governed, call, is_last_resort);
}

/// A call is charged to the path of the name. If the name is a symbolic link, its target is not looked up.
[[gnu::noinline]] std::optional<long> call_on_name(Op op, Target target, FunctionRef<long()> call,
                                                   bool is_last_resort) {
  guest::PathText path;
  const uint64_t stamp = op == Op::stat ? route_stamp() : 0;
  resolve_path(target.descriptor, target.path, Follow::directories, path);
  CallOn<1> governed{{Side{path.view(), op}}, 0_B, target.stop};
  const std::optional<long> result = make_call(governed, call, is_last_resort);
  if (op == Op::stat) note_stat(target, path.view(), stamp, governed);
  return result;
}

std::optional<long> call_on_target(Op op, Target target, FunctionRef<long()> call, bool is_last_resort) {
  if (target.path != nullptr && (!is_readable(target.path, 1) || *target.path != '\0'))
    return call_on_name(op, target, call, is_last_resort);
  return call_on_path(op, FileLookup{target.descriptor}.path(), call, is_last_resort, target.stop);
}

void remember_opened(int descriptor, std::string_view path, bool is_regular = false) {
  // Through /proc/self/fd a program reaches any file, and only the kernel knows which.
  if (path.empty() || guest::is_within(path, "/proc")) {
    forget_file(descriptor);
  } else {
    remember_file(descriptor, path, is_regular);
  }
}

/// The kernel knows where a new descriptor leads. Looking for links on the way there would ask the file's server again.
bool find_opened_path(int descriptor, guest::PathText& path) {
  if (is_confined() || store::is_open()) return false;
  const bool is_named_so = path.view().ends_with(guest::deleted_mark);
  if (!read_descriptor_link(descriptor, path)) return false;
  if (!is_named_so && path.view().ends_with(guest::deleted_mark)) path.resize(path.size() - guest::deleted_mark.size());
  return true;
}

bool is_unnamed(int flags) { return (flags & O_TMPFILE) == O_TMPFILE; }

struct Opened {
  int descriptor;
  bool is_regular;
};

/// Opens the file only if its path has no symbolic link, which proves the path at no cost. Nothing if it cannot tell.
std::optional<Opened> open_without_links(Target target, int flags, mode_t mode) {
  const bool creates = (flags & O_CREAT) != 0 || is_unnamed(flags);
  const auto open_with = [&](uint64_t more_flags) {
    const open_how how{static_cast<unsigned>(flags) | more_flags, creates ? mode & ALLPERMS : 0, RESOLVE_NO_SYMLINKS};
    return cancellably([&] { return system_call(SYS_openat2, target.descriptor, target.path, &how, sizeof how); });
  };
  const bool asks_for_regular = may_ask_for_regular && (flags & (O_DIRECTORY | O_PATH)) == 0;
  long result = open_with(asks_for_regular ? only_if_regular : 0);
  if (result >= 0) return Opened{static_cast<int>(result), asks_for_regular};
  if (asks_for_regular && (result == -EINVAL || result == -wrong_file_type)) {
    if (result == -EINVAL) may_ask_for_regular = false;
    result = open_with(0);
  }
  if (result == -ENOSYS) may_use_openat2 = false;
  // openat2 is stricter about flags, and a container's filter answers EPERM to calls that it does not know.
  if (result == -ELOOP || result == -EINVAL || result == -ENOSYS || result == -EPERM) return std::nullopt;
  if (result < 0) errno = static_cast<int>(-result);
  return Opened{result < 0 ? -1 : static_cast<int>(result), false};
}

}  // namespace

long govern_call(Op op, Target target, FunctionRef<long()> call) {
  if (!is_governing()) return call();
  const auto plain = [&] { return *call_on_target(op, target, call, true); };
  const bool may_free = op == Op::unlink || op == Op::truncate;
  return may_free && runtimes.any(&guest::Link::charges_deletes) ? charge_freed_bytes(op, target, plain) : plain();
}

long govern_call(Op op, Target target, Target other, FunctionRef<long()> call) {
  const std::optional<long> result = is_governing() ? call_on_target(op, target, call, false) : std::nullopt;
  return result ? *result : govern_call(op, other, call);
}

void charge(Op op, Target target) {
  // The call is made even if a module refuses it.
  const int saved_errno = errno;
  govern_call(op, target, [] { return 0L; });
  errno = saved_errno;
}

int govern_open(Target target, FunctionRef<int()> open) {
  if (!is_governing() && !attach_early()) return open();
  guest::PathText path;
  resolve_path(target.descriptor, target.path, store::is_open() ? Follow::all : Follow::directories, path);
  const auto descriptor = static_cast<int>(*call_on_path(Op::open, path.view(), open));
  if (descriptor >= 0 && !store::is_open() && !find_opened_path(descriptor, path)) {
    resolve_path(target.descriptor, target.path, Follow::all_afresh, path);
  }
  remember_opened(descriptor, path.view());
  return descriptor;
}

int govern_open(Target target, int flags, mode_t mode, FunctionRef<int()> open) {
  if (!is_governing() && !attach_early()) return open();
  check_deep_bindings();
  guest::PathText path;
  const bool has_links = resolve_path(target.descriptor, target.path, Follow::directories, path);
  std::optional<Opened> proven;
  const auto descriptor = static_cast<int>(*call_on_path(Op::open, path.view(), [&] {
    if (!has_links && may_use_openat2 && guest::may_call(guest::OptionalCall::openat2))
      proven = open_without_links(target, flags, mode);
    return proven ? proven->descriptor : open();
  }));
  if (descriptor < 0 || store::keeps_opened(descriptor, path.view())) return descriptor;
  if (proven || !find_opened_path(descriptor, path)) {
    if (!proven) resolve_path(target.descriptor, target.path, Follow::all_afresh, path);
    if (is_unnamed(flags) && path.size() > 0) path << "/#";
  }
  remember_opened(descriptor, path.view(), proven && proven->is_regular);
  return descriptor;
}

int govern_openat2(Target target, const open_how* how, size_t size, FunctionRef<int()> open) {
  if (size < sizeof *how || !is_in_store(target.descriptor, target.path) || !is_readable(how, sizeof *how)) {
    return govern_open(target, open);
  }
  if (how->resolve == 0) return ::openat(target.descriptor, target.path, static_cast<int>(how->flags), how->mode);
  // A store cannot restrict the way to a file. Callers take this error to mean that they should use openat.
  errno = ENOSYS;
  return -1;
}

void allow_own_open() { may_use_openat2 = true; }

}  // namespace weir::intercept
