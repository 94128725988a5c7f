#include "metadata.hpp"

#include "copies.hpp"
#include "deep_binding.hpp"
#include "exact.hpp"
#include "files.hpp"
#include "governed_call.hpp"
#include "guest/door/off_stack.hpp"
#include "observed.hpp"
#include "page_cache.hpp"
#include "paths.hpp"
#include "pointers.hpp"
#include "stat_route.hpp"
#include "store_door.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

/// OPENAT2_REGULAR and EFTYPE, from Linux 7.2 on. They save asking afterwards what kind of file was opened.
constexpr uint64_t only_if_regular = 1ULL << 32U;
constexpr int wrong_file_type = 134;

WEIR_USED_AT_START constinit std::atomic<bool> may_use_openat2{false};
constinit std::atomic<bool> may_ask_for_regular{true};

[[gnu::always_inline]] inline long make_call(GovernedCall& governed, const Target& target, FunctionRef<long()> call) {
  if (governed.admit({.calls = 1}) == GovernedCall::Outcome::refused) return fail_with(governed.refusal());
  const long result = call();
  governed.finish(result_or_errno(result),
                  target.is_timed ? GovernedCall::Ending::last : GovernedCall::Ending::untimed);
  return result;
}

Side side_on(Op op, const Target& target, std::string_view path) {
  Side side = target.side(op);
  side.path = path;
  return side;
}

[[gnu::noinline]] long ask_stacks(Op op, const Target& target, std::string_view path, FunctionRef<long()> call) {
  CallOn<1> governed{{side_on(op, target, path)}, 0_B, target.stop};
  return make_call(governed, target, call);
}

/// `file` is the descriptor's entry, for a call on one.
[[gnu::always_inline]] inline long call_on_path(Op op, const Target& target, Needs needed, std::string_view path,
                                                File* file, FunctionRef<long()> call) {
  if (includes(needed, Needs::observations) && target.is_timed) {
    if (const SoleObserver observer{path, op}) return observer.make_call(op, path, file, call);
  }
  return ask_stacks(op, target, path, call);
}

/// Apart from its caller, so that the thread's stack never holds both this call and the search for its path.
[[gnu::noinline]] long call_on_resolved(Op op, const Target& target, std::string_view path, uint64_t stamp,
                                        FunctionRef<long()> call) {
  CallOn<1> governed{{side_on(op, target, path)}, 0_B, target.stop};
  const long result = make_call(governed, target, call);
  if (op == Op::stat) note_stat(target, path, stamp, governed);
  return result;
}

/// A call is charged to the path of the name. If the name is a symbolic link, its target is not looked up.
[[gnu::noinline]] long call_on_name(Op op, const Target& target, Needs needed, FunctionRef<long()> call) {
  guest::PathText path;
  const uint64_t stamp = op == Op::stat ? route_stamp() : 0;
  resolve_path(target.descriptor, target.path, Follow::directories, path);
  return includes(needed, Needs::observations) ? call_on_path(op, target, needed, path.view(), nullptr, call)
                                               : call_on_resolved(op, target, path.view(), stamp, call);
}

[[gnu::noinline]] long call_on_two(Op op, const Target& target, const Target& other, FunctionRef<long()> call) {
  const guest::OffStack<std::array<guest::PathText, 2>> block;
  if (!block) return fail_with(ENOMEM);
  std::array<guest::PathText, 2>& paths = *block;
  std::array<Side, 2> sides;
  for (size_t index = 0; const Target* each : {&target, &other}) {
    if (each->has_name()) {
      resolve_path(each->descriptor, each->path, Follow::directories, paths[index]);
    } else {
      paths[index] << FileLookup{each->descriptor}.path();
    }
    sides[index] = side_on(op, *each, paths[index].view());
    ++index;
  }
  pair_up(sides);
  const guest::OffStack<CallOn<2>> governed{sides, 0_B, target.stop};
  return governed ? make_call(*governed, target, call) : fail_with(ENOMEM);
}

long call_on_targets(Op op, const Target& target, const Target* other, FunctionRef<long()> call) {
  const Needs needed = stacks.needs();
  if (includes(needed, Needs::exact_paths)) [[unlikely]] {
    return call_exactly(op, target, other, call);
  }
  if (other != nullptr) return call_on_two(op, target, *other, call);
  if (target.has_name()) return call_on_name(op, target, needed, call);
  const FileLookup file{target.descriptor};
  // Its cache has been unmounted.
  if (file.copy_tag() != 0) move_to_source(target.descriptor);
  return call_on_path(op, target, needed, file.path(), file.entry(), call);
}

/// The table forgets first: once the number is free, another thread may be given it.
void prepare_to_close(int descriptor) { forget_file(manage_cache_before_close(descriptor)); }

[[gnu::noinline]] int close_in_stacks(std::string_view path, FunctionRef<long()> close) {
  CallOn<1> governed{{Side{path, Op::close, call_flag::is_implied | call_flag::on_descriptor}}};
  const bool is_granted = governed.admit({}) == GovernedCall::Outcome::granted;
  const long result = close();
  if (is_granted) governed.finish(result_or_errno(result));
  return static_cast<int>(result);
}

/// With a copy of the entry, which may be another file's by the time that the call ends.
[[gnu::noinline]] int close_observed(int descriptor, File& file, FunctionRef<int()> close) {
  guest::PathText path;
  path << file.path();
  File copy;
  copy.path_hash.store(file.hash_of_path(), std::memory_order_relaxed);
  copy.hint = file.hint;
  prepare_to_close(descriptor);
  const auto call = [&]() -> long { return close(); };
  const SoleObserver observer{path.view(), Op::close};
  return observer ? static_cast<int>(observer.make_call(Op::close, path.view(), &copy, call))
                  : close_in_stacks(path.view(), call);
}

/// An observer would otherwise have to ask the kernel at the first read.
void note_start(int descriptor, const Target& target, Needs needed) {
  File* file =
      includes(needed, Needs::observations) && (target.flags & O_APPEND) == 0 ? writable_entry(descriptor) : nullptr;
  if (file != nullptr) file->set_position(0);
}

void remember_opened(int descriptor, std::string_view path, bool is_regular = false) {
  // Through /proc/self/fd a program reaches any file, and only the kernel knows which.
  if (path.empty() || is_within(path, "/proc")) {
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
  if (!is_named_so) guest::remove_deleted_mark(path);
  return true;
}

bool is_unnamed(int flags) { return (flags & O_TMPFILE) == O_TMPFILE; }

struct Opened {
  int descriptor;
  bool is_regular;
};

/// Opens the file only if its path has no symbolic link, which proves the path at no cost. Nothing if it cannot tell.
std::optional<Opened> open_without_links(const Target& target, int flags, mode_t mode) {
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

Side Target::side(Op op) const {
  return {.path = {},
          .op = op,
          .flags = flags | (has_name() ? 0 : call_flag::on_descriptor),
          .offset = offset,
          .argument = argument,
          .target = text != nullptr && is_readable_text(text) ? text : "",
          .copy = copy};
}

bool Target::has_name() const { return path != nullptr && (!is_readable(path, 1) || *path != '\0'); }

long govern_call(Op op, const Target& target, FunctionRef<long()> call) {
  if (!is_governing()) return call();
  const auto plain = [&] { return call_on_targets(op, target, nullptr, call); };
  const bool may_free = op == Op::unlink || op == Op::truncate;
  return may_free && runtimes.any(&guest::Link::charges_deletes) ? charge_freed_bytes(op, target, plain) : plain();
}

long govern_call(Op op, const Target& target, const Target& other, FunctionRef<long()> call) {
  return is_governing() ? call_on_targets(op, target, &other, call) : call();
}

int charge(Op op, Target target, const Target* other) {
  const int saved_errno = errno;
  target.is_timed = false;
  const auto nothing = [] { return 0L; };
  const long result = other != nullptr ? govern_call(op, target, *other, nothing) : govern_call(op, target, nothing);
  const int error = std::exchange(errno, saved_errno);
  return result < 0 ? error : 0;
}

int govern_close(int descriptor, FunctionRef<int()> close) {
  File* file = needs(Needs::observations) ? file_entry(descriptor) : nullptr;
  const File::State state = file != nullptr ? file->state.load() : File::State::unknown;
  if (state >= File::State::named && state != File::State::other && !is_in_vfork_child())
    return close_observed(descriptor, *file, close);
  prepare_to_close(descriptor);
  return close();
}

int govern_open(const Target& target, FunctionRef<int()> open) {
  if (!is_governing() && !attach_early()) return open();
  const Needs needed = stacks.needs();
  if (includes(needed, Needs::exact_paths)) return static_cast<int>(call_exactly(Op::open, target, nullptr, open));
  guest::PathText path;
  resolve_path(target.descriptor, target.path, store::is_open() ? Follow::all : Follow::directories, path);
  const auto descriptor = static_cast<int>(call_on_path(Op::open, target, needed, path.view(), nullptr, open));
  if (store::keeps_opened(descriptor, path.view())) return descriptor;
  if (descriptor >= 0 && !store::is_open() && !find_opened_path(descriptor, path)) {
    resolve_path(target.descriptor, target.path, Follow::all_afresh, path);
  }
  remember_opened(descriptor, path.view());
  note_start(descriptor, target, needed);
  return descriptor;
}

int govern_plain_open(const Target& target, int flags, mode_t mode, FunctionRef<int()> open) {
  if (!is_governing() && !attach_early()) return open();
  check_deep_bindings();
  const Needs needed = stacks.needs();
  if (includes(needed, Needs::exact_paths)) {
    Target plain = target;
    plain.is_plain_open = true;
    return static_cast<int>(call_exactly(Op::open, plain, nullptr, open));
  }
  guest::PathText path;
  const bool has_links = resolve_path(target.descriptor, target.path, Follow::directories, path);
  std::optional<Opened> proven;
  const auto descriptor = static_cast<int>(call_on_path(Op::open, target, needed, path.view(), nullptr, [&] {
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
  note_start(descriptor, target, needed);
  return descriptor;
}

int govern_openat2(Target target, const open_how* how, size_t size, FunctionRef<int()> open) {
  if (size < sizeof *how || !is_readable(how, sizeof *how)) return govern_open(target, open);
  target.with(static_cast<long>(how->flags), how->mode);
  // A new path would defeat the restriction, and one that starts at another root is not where it seems to be.
  if (how->resolve != 0) target.variable = nullptr;
  const bool is_misleading = (how->resolve & RESOLVE_IN_ROOT) != 0 && needs(Needs::exact_paths);
  if (!is_misleading && !is_in_store(target.descriptor, target.path)) return govern_open(target, open);
  if (how->resolve == 0) return ::openat(target.descriptor, target.path, static_cast<int>(how->flags), how->mode);
  // Nor can a store restrict the way to a file. Callers take this error to mean that they should use openat.
  errno = ENOSYS;
  return -1;
}

void allow_own_open() { may_use_openat2 = true; }

}  // namespace weir::intercept
