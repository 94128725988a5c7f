// What a cache keeps on disk. docs/cache.md describes it. Freestanding.
#pragma once

#include <weir/copies.hpp>

namespace weir::labmods::caching {

/// All else lies in this folder of the cache's directory. Another layout would have another name.
inline constexpr const char* folder_name = "weir-cache-1";
inline constexpr uint32_t layout_version = 1;
inline constexpr uint64_t index_magic = 0x7864692d72696577;  // "weir-idx"

inline constexpr const char* index_file = "index";
/// The path of each file that has a copy. Only eviction reads it, so it is not mapped.
inline constexpr const char* paths_file = "paths";
/// The listings of directories and the texts of links, by key.
inline constexpr const char* names_folder = "names";
/// Copies that are being made, by key. Whoever makes one holds an flock on it.
inline constexpr const char* partial_folder = "partial";
inline constexpr const char* trash_folder = "trash";
inline constexpr const char* files_folder = copies_folder.data() + 1;

/// A longer path goes to the source.
inline constexpr size_t longest_path = 1000;
/// A file up to this size is copied by the program that opens it, and a larger one in the background.
inline constexpr Bytes largest_small_file = 1_MiB;

/// A hash of a path, with a seed that only the cache's owner can read.
struct Key {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Key&) const = default;
};

/// What lstat gave. Times are nanoseconds since 1970.
struct Attributes {
  uint64_t device;
  uint64_t inode;
  uint64_t size;
  uint64_t blocks;
  int64_t accessed;
  int64_t modified;
  int64_t changed;
  uint32_t mode;
  uint32_t links;
  uint32_t user;
  uint32_t group;
  uint32_t block_size;
  /// ENOENT or ENOTDIR for a missing name, which has no other attribute.
  int32_t error;
};

struct Record {
  Key key;
  /// Just before the source was asked. Zero if that was before the machine last started.
  Instant checked_at;
  Attributes attributes;
  /// The room that its copy takes, or will take.
  Bytes held;
  /// Of its copy; 0 if there is none yet.
  uint64_t tag;
  /// 0 for a copy that was synced instead.
  uint64_t checksum;
  /// Its place in the file of paths, which outlasts the copy.
  uint64_t path_offset;
  uint16_t path_room;
  /// R_OK and X_OK.
  uint8_t access_known;
  uint8_t access_allowed;
  /// Only its type may be relied on: a program is writing it, or it is a special file.
  bool is_live;
  /// A copy would not behave as the file does.
  bool is_unfit;
  /// The machine has restarted since the copy was made, so it may be damaged.
  bool is_unverified;
  /// It is on a file system such as NFS or FUSE, whose device number changes with each mount. So may its inode's.
  bool may_be_renumbered;
};

/// One path. Readers take no lock. Whoever changes a record or a chain holds an flock on the index.
struct Entry {
  /// Odd while `record` is being written.
  std::atomic<uint32_t> sequence;
  /// Chains of the hash table, by slot; 0 ends one. Bucket N lies in entry N, so the table grows with the entries.
  std::atomic<uint32_t> next;
  std::atomic<uint32_t> bucket;
  /// Of a large file with no copy: what has been read since it was last opened.
  std::atomic<uint32_t> read_bytes;
  /// The source has been changed through Weir, so the copy must go whatever lstat says.
  std::atomic<bool> is_spoiled;
  /// The source was asked for a call that has not been counted yet.
  std::atomic<bool> is_uncounted_miss;
  Record record;
};

/// Apart from its entry, so that an epoch of hits dirties few pages.
struct Use {
  /// Header::opens at the last open.
  std::atomic<uint64_t> used;
  /// How many opens lay between the last two; 0 until there have been two.
  std::atomic<uint32_t> reuse_distance;
};

inline constexpr size_t slot_size = sizeof(Entry) + sizeof(Use);
static_assert(slot_size == 184);

/// A time on the machine's clock, in units of 67 ms, rounded up.
using CoarseTime = uint32_t;
constexpr CoarseTime coarse(Instant time) {
  return static_cast<CoarseTime>(time.time_since_epoch().count() >> 26U) + 1;
}

struct Victim {
  uint64_t used;
  uint32_t slot;
};

/// Steps follow it. Slot 0 is never used.
struct alignas(4096) Header {
  uint64_t magic;
  uint32_t version;
  std::atomic<uint32_t> slot_count;
  Key seed;
  std::array<char, 36> boot_id;
  /// A power of two.
  std::atomic<uint32_t> bucket_count;
  /// The latest time in `changes` and `tree_changes`.
  std::atomic<CoarseTime> last_change;
  /// As those, for every name: a program that could not open the index has made a change.
  std::atomic<CoarseTime> unknown_change;
  /// Goes up after each change has been noted there, and so ends every CopyLease.
  std::atomic<uint64_t> change_count;
  /// Files may lie among the copies that no entry knows of.
  std::atomic<bool> has_strays;

  /// The clock by which entries age: gaps between runs do not count.
  alignas(64) std::atomic<uint64_t> opens;

  /// Zero unless somebody has the lock, or has died with it.
  alignas(64) std::atomic<Instant> locked_at;
  std::atomic<uint64_t> held_bytes;
  std::atomic<uint64_t> copy_count;
  /// That of the last run, for `weir cache usage`.
  std::atomic<uint64_t> size_limit;
  uint64_t paths_size;
  /// Where the search for an entry to reuse goes on. 0 until the index has been full.
  uint32_t recycled_slot;
  uint32_t victim_count;
  /// The least recently used copies, as of the last search; the oldest comes last.
  std::array<Victim, 4096> victims;

  /// By the hash of a name or an inode: nothing that was learnt of it up to this time holds.
  std::array<std::atomic<CoarseTime>, 1U << 18U> changes;
  /// The same for all that lies beneath a name.
  std::array<std::atomic<CoarseTime>, 1U << 14U> tree_changes;
  /// The processes that may be writing a file, by its inode. changes.cc has the format.
  std::array<std::atomic<uint64_t>, 1U << 12U> writers;
};

/// The index grows by so many entries at a time.
inline constexpr uint32_t slots_per_step = 2048;
inline constexpr uint32_t most_slots = 1U << 24U;

struct Step {
  std::array<Use, slots_per_step> uses;
  std::array<Entry, slots_per_step> entries;
};

constexpr uint64_t index_size(uint64_t slots) { return sizeof(Header) + slots * slot_size; }

}  // namespace weir::labmods::caching
