// What the requests of the kind `file` mean to a stack that holds files. Freestanding.
//
// A read or a write has the file's handle in `argument`, and has an `offset`. In any other request, `data` is a Call
// followed by a payload; the answers come back in that Call. Errors are those of the system call of the same name.
//
//   open      option: the open flags; mode; tether: the liveness lock. The result is a handle
//   close     option: a Closing, which says what else it takes
//   seek      option: a Seeking; first
//   lock      lock; option: nonzero to only test. A conflict fails with EAGAIN, but see flag::takes_ticket
//   access    mode; see also flag::watches
//   readdir   the payload gets the entries after the name `target`; none at the end
//   readlink  the payload gets the text; with `whole_path`, the path from the root that has no links
//   symlink   `target` is the text
//   link, rename   `target` is the new name; option: renameat2's flags
//   mkdir, mknod, chmod   mode; first: the device
//   chown     user, group
//   utime     first, second: the times of access and modification; option: which of them are late
//   truncate  first;   fallocate  option: its mode; first, second: offset and length
//   xattr     option: an Attribute; `target` is the name; mode: setxattr's flags; first: the size of the value or room
//   statfs    the payload gets a Space
//
// A FUSE mount's requests have its number in `id.number`. A stat or an open from it may get in `second` a number that
// rises whenever the file's data changes by any other way.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <weir/request.hpp>

namespace weir::files {

/// File numbers are random, so a caller that knows a file's number must have been able to look the file up.
inline constexpr uint64_t root = 1;
inline constexpr size_t longest_name = 255;
inline constexpr size_t longest_path = 4095;
inline constexpr size_t largest_attribute = 65536;
inline constexpr int64_t largest_file = int64_t{1} << 50U;
/// A longer read or write is cut short. This equals a store's largest batch, so an append up to this size is atomic.
inline constexpr size_t largest_transfer = (128_MiB).count;
inline constexpr unsigned handle_bits = 48;

/// A liveness lock starts at a multiple of this offset and covers this many bytes.
inline constexpr uint64_t liveness_lock_size = uint64_t{1} << 20U;
constexpr uint64_t liveness_lock_from(uint64_t random) {
  return std::max<uint64_t>((random >> 2U) / liveness_lock_size, 1) * liveness_lock_size;
}

// Their released names.
inline constexpr uint64_t tether_size = liveness_lock_size;
constexpr uint64_t tether_from(uint64_t random) { return liveness_lock_from(random); }

/// Only a process that holds a file's descriptor may use its handle. A process other than the opener gets a challenge
/// instead of a result: the negated offset of a byte in the liveness lock. The process unlocks that byte (only that
/// descriptor can), resends the request on the same queue, and then locks the byte again.
constexpr bool is_challenge(int64_t result) { return result < -static_cast<int64_t>(liveness_lock_size); }

/// An open sets the payload's first byte to this if it followed a link, so rules should see a different path.
inline constexpr std::byte opened_through_link{1};

/// As an offset: use the open file's current position, and advance it.
inline constexpr uint64_t at_position = UINT64_MAX;
/// Special values for a time. Other times are in nanoseconds since 1970.
inline constexpr int64_t time_now = INT64_MIN;
inline constexpr int64_t time_unchanged = INT64_MIN + 1;
inline constexpr uint32_t id_unchanged = UINT32_MAX;
/// The result of a call whose path leads out of the stack. The payload holds the destination, as a null-terminated path
/// that is absolute or relative to the mount point.
inline constexpr int leads_outside = -EREMOTE;
/// The result of a call with flag::has_kernel that must be made through FUSE instead, so that the kernel's pages,
/// paths and watchers stay true.
inline constexpr int goes_through_kernel = -EREMOTEIO;
/// After Closing::handing_over, the caller's lookups through FUSE find the file under a name that is missing: the last
/// name of the request's path, or this followed by the file's number in decimal.
inline constexpr std::string_view handed_over_prefix = ".weir-open-";

/// Bits that mark times as late: 2^64 nanoseconds later than their numbers say, and so from 2262 to 2846.
namespace late {
inline constexpr uint16_t accessed = 1;
inline constexpr uint16_t modified = 2;
/// Of these bits in Status::device.
inline constexpr unsigned shift = 62;
}  // namespace late

namespace flag {
/// For a write.
inline constexpr uint32_t durable = 1;
inline constexpr uint32_t append = 2;
/// The last part of the path is not followed if it is a symbolic link.
inline constexpr uint32_t no_follow = 4;
inline constexpr uint32_t whole_path = 8;
/// For a statfs, which then takes as long as listing every key.
inline constexpr uint32_t count_files = 16;
/// Set by the FUSE door, since the kernel will go on using the file by its number. If a rename then replaces the file,
/// the file stays usable until the kernel drops the reference.
inline constexpr uint32_t takes_reference = 32;
/// The caller can reach the store through FUSE too, and so may be answered with `goes_through_kernel`.
inline constexpr uint32_t has_kernel = 64;
/// For an open: `tether` is a handle in the <weir/caller_table.hpp>, which the store fills in.
inline constexpr uint32_t in_caller_table = 128;
/// For an open of the open file `start.handle` itself: the new handle takes over its flags and position.
inline constexpr uint32_t takes_over = 256;
/// For a lock: at a conflict the result is a ticket, which keeps the caller's place. The store grants locks to tickets
/// in order, and then unlocks the ticket's byte of the `lock_wait_file_name`. The caller waits for that byte, and asks
/// again. To give its place up, it first sends Closing::descriptor.
inline constexpr uint32_t takes_ticket = 512;
/// For an access: the caller has begun to watch the file with inotify, which sees only calls through the kernel.
/// With a nonzero `option`, it has mounted something on the file instead.
inline constexpr uint32_t watches = 1024;
/// A request with no queue comes from the kernel, unless it has this flag.
inline constexpr uint32_t from_library = 2048;
}  // namespace flag

enum class Closing : uint8_t {
  file,
  only_locks,
  /// The payload is a list of References.
  references,
  /// The caller is about to open the file through FUSE in its place, which is then allowed whatever its mode has
  /// become. The payload gets the file's path, if it has one. The call gets the file's `status`, its position in
  /// `first`, and its flags in `mode`.
  handing_over,
  /// It names no file. The caller has closed a descriptor, which may have ended a lock, or gives up the ticket `first`.
  descriptor,
};
/// The first five are lseek's. The last two are fcntl's F_GETFL and F_SETFL.
enum class Seeking : uint8_t { set, current, end, data, hole, get_flags, set_flags };
enum class Attribute : uint8_t { get, set, list, remove };

struct Status {
  uint64_t node;
  uint64_t size;
  /// In units of 512 bytes.
  uint64_t sectors;
  /// No device's number has the top bits, which are those of `late`.
  uint64_t device;
  int64_t accessed;
  int64_t modified;
  int64_t changed;
  uint32_t mode;
  uint32_t user;
  uint32_t group;
  uint32_t links;
  uint32_t block_size;
  /// Only a stack that is opened for inspection, as by `weir fsck`, reports a damaged file.
  uint32_t is_damaged;
};

struct Lock {
  /// `process` locks end when the process closes any descriptor of the file. The other two belong to the open file.
  enum class Family : uint8_t { process, open_file, flock };

  int64_t start;
  /// As in fcntl, 0 means up to the end of the file, however far the file grows.
  int64_t length;
  /// Identifies the owning process in a call from the kernel.
  uint64_t owner;
  uint32_t pid;
  /// F_RDLCK, F_WRLCK or F_UNLCK.
  uint8_t type;
  uint8_t whence;
  Family family;
};

/// Where a path starts: at the open file `handle`, or else at `node`. An empty path means that file itself.
struct Start {
  uint64_t node = root;
  uint64_t handle = 0;
  /// The lookup skips this many leading bytes of the path. They are there only for rules to match.
  uint64_t skipped = 0;
};

struct Call {
  Start start{};
  Start target_start{};
  /// The liveness lock. The file stays open until closed, or until this byte of the liveness directory is unlocked.
  uint64_t tether = 0;
  int64_t first = 0;
  int64_t second = 0;
  uint32_t option = 0;
  uint32_t mode = 0;
  uint32_t user = id_unchanged;
  uint32_t group = id_unchanged;
  Lock lock{};

  // Answers.

  /// With `leads_outside`: nonzero if `target`, rather than `path`, leads out of the stack.
  uint64_t is_about_target = 0;
  Status status{};
};

struct References {
  uint64_t node;
  uint64_t count;
};

struct Space {
  uint64_t capacity;
  uint64_t used;
  uint64_t block_size;
  /// With `count_files`: how many files have keys in the store, and how many of those are unlinked but still open.
  uint64_t files;
  uint64_t orphans;
  uint64_t repaired_bits;
  uint64_t lost_stretches;
};

/// In a payload, the entry's name follows this struct.
struct [[gnu::packed]] DirectoryEntry {
  uint64_t node;
  /// As `d_type`.
  uint8_t type;
  uint8_t name_size;
};

/// Takes the first entry off a payload, and returns its name. Empty at the end.
inline std::string_view take_entry(std::span<const std::byte>& page, DirectoryEntry& entry) {
  if (page.size() < sizeof entry) return {};
  std::memcpy(&entry, page.data(), sizeof entry);
  if (entry.name_size > page.size() - sizeof entry) return {};
  const std::string_view name{reinterpret_cast<const char*>(page.data()) + sizeof entry, entry.name_size};
  page = page.subspan(sizeof entry + name.size());
  return name;
}

/// A permission checker that a module puts in a request. The file system calls it at each step, so nothing can change
/// between a check and the action that the check allows. Each function returns 0 or a negated errno.
class Guard {
 public:
  /// `wanted` is a sum of R_OK, W_OK and X_OK.
  [[nodiscard]] virtual int may_access(const Caller& caller, const Status& file, uint32_t wanted) const = 0;
  [[nodiscard]] virtual int may_remove(const Caller& caller, const Status& directory, const Status& file) const = 0;
  /// For chmod, chown, utime, xattr, link and mknod. It may clear bits of `call.mode`, such as S_ISGID.
  [[nodiscard]] virtual int may_change(const Request& request, const Status& file, Call& call) const = 0;

 protected:
  ~Guard() = default;
};

}  // namespace weir::files
