// What a request means in front of `passthrough`, where the program makes its own call. Freestanding.
//
// Such a request has `asks_permission` set. The members that a call does not use are zero.
//
//   read, write    offset, or unknown_offset for the file's position unless a module needs `offsets`
//   open           flags: the open flags; argument: the mode
//   rename         flags: renameat2's; `path` is the old name, and `target` the new
//   link           flags: linkat's; `path` is the new name, and `target` the file
//   symlink        `target` is the text
//   mkdir, mknod, chmod, access   argument: the mode
//   truncate       offset: the new size
//   fallocate      flags: its mode; offset; argument: the length
//   lock           implied, and only for Needs::copies. flags: call_flag::sets for a lock that any close would release
//   xattr          flags: call_flag::sets if it sets or removes one
//   readdir        offset, for a module that needs `answers`: 0, or the `next` of the last entry that it gave
//
// Any call but an open has AT_SYMLINK_NOFOLLOW in `flags` if it is about a link itself.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <weir/copies.hpp>
#include <weir/files.hpp>

namespace weir {

inline constexpr uint64_t unknown_offset = UINT64_MAX;

/// Weir's own bits in the `flags` of such a request.
namespace call_flag {
/// The program gave a descriptor, and `path` is the name by which that was opened.
inline constexpr uint32_t on_descriptor = 1U << 31U;
/// This request is for the other path of a rename or link, so `path` and `target` have changed places.
inline constexpr uint32_t is_second_path = 1U << 30U;
inline constexpr uint32_t sets = 1U << 29U;
/// Only classifiers and modules that need `exact_paths` get this request, and nothing charges or counts it. It stands
/// for a use of a path that is no call of its own: an exec or dlopen is an open, a chdir is an access, a shared
/// mapping that could be written is an open with O_RDWR, and each step along a path is a readlink. A close is
/// implied too, and goes to the modules that observe instead.
inline constexpr uint32_t is_implied = 1U << 28U;
/// The kernel's own flags lie within these bits.
inline constexpr uint32_t kernel_flags = (1U << 24U) - 1;
}  // namespace call_flag

/// What a module asks of the doors, as `static constexpr auto needs`. Each makes calls slower.
enum class Needs : uint8_t {
  nothing = 0,
  /// The offset of a read or write that the program makes at the file's position.
  offsets = 1,
  /// Context::duration.
  durations = 2,
  /// For a guard. No symbolic link is taken on trust, a call with two paths comes once for each, and implied requests
  /// come too.
  exact_paths = 4,
  /// Context::redirect.
  redirects = 8 | exact_paths,
  /// Context::answer.
  answers = 16 | exact_paths,
  /// The kit sets this for a module that has `observe`.
  observations = 32 | offsets | durations,
  /// Context::copy, and `block()` while inline; see <weir/copies.hpp>. The module gets every change and every lock
  /// first, wherever a classifier sends the request.
  copies = 64 | answers,
};

constexpr Needs operator|(Needs left, Needs right) { return Needs(uint8_t(left) | uint8_t(right)); }
constexpr bool includes(Needs all, Needs one) { return (uint8_t(all) & uint8_t(one)) == uint8_t(one); }

/// Whether programs and libraries may come from another place than their names say.
constexpr bool changes_paths(Needs all) { return includes(all, Needs::redirects) || includes(all, Needs::copies); }

/// Whether the request could change any data, name or attribute, or asks whether it may. It serves in front of a store
/// or a device too.
inline bool changes_anything(const Request& request) {
  uint32_t flags = request.flags;
  uint64_t mode = request.argument;
  if (files::Call stored; !request.asks_permission && request.kind == Kind::file && is_metadata(request.op)) {
    if (request.data.size() < sizeof stored) return true;
    std::memcpy(static_cast<void*>(&stored), request.data.data(), sizeof stored);
    const bool sets =
        stored.option == uint32_t(files::Attribute::set) || stored.option == uint32_t(files::Attribute::remove);
    flags = request.op == Op::xattr ? (sets ? call_flag::sets : 0) : stored.option;
    mode = stored.mode;
  }
  switch (request.op) {
    case Op::open: return (flags & O_PATH) == 0 && (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY;
    case Op::access: return (mode & W_OK) != 0;
    case Op::xattr: return (flags & call_flag::sets) != 0;
    case Op::read:
    case Op::sync:
    case Op::stat:
    case Op::readdir:
    case Op::readlink:
    case Op::statfs:
    case Op::close:
    case Op::lock:
    case Op::seek: return false;
    default: return true;
  }
}

/// Whether the request may make a local copy, or what is remembered of a name, out of date.
inline bool outdates_copies(const Request& request) {
  return request.op == Op::lock || (request.op != Op::access && changes_anything(request));
}

/// What a door and the modules share about one path of a call. Modules use it through their Context.
struct CallState {
  enum class Outcome : uint8_t { unchanged, redirected, answered, copied };

  /// For the new path or the answer. Empty if the door can take neither.
  std::span<std::byte> room{};
  size_t size = 0;
  Outcome outcome = Outcome::unchanged;
  Duration duration{};
  CopyState copy{};
};

/// A call that has ended, for a module's `observe`.
struct Observation {
  /// The door keeps these words for the module, to save it a search. They may hold anything, so check before use.
  using Hint = std::array<uint64_t, 2>;

  Op op = Op::read;
  /// False if the door does not learn how the call ends. `result` is then the bytes that were asked for, or 0.
  bool is_timed = true;
  /// A later piece of a large call, which is no call of its own.
  bool is_continuation = false;
  /// The calling thread's id; 0 if it is not known.
  uint32_t thread = 0;
  /// The bytes that moved, or a negated errno.
  int64_t result = 0;
  uint64_t offset = unknown_offset;
  Instant began{};
  /// All that the program waited, and the part of that which went on limits and schedulers.
  Duration duration{};
  Duration waited{};
  std::string_view path{};
  /// mix(0, path), from <weir/hash.hpp>.
  uint64_t path_hash = 0;
  /// It may lack `thread` and `context`.
  const Caller* caller = nullptr;
  /// One for the descriptor, and one for the thread. Either may be null.
  Hint* file_hint = nullptr;
  Hint* thread_hint = nullptr;
};

/// `shared` is the module's `Shared`, and what it added with Setup::reserve.
using Observe = void (*)(const Observation& ended, std::span<std::byte> shared);

}  // namespace weir
