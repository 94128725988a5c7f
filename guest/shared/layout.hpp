// The fixed layouts of shared memory. Freestanding. No lock lives here, and all zeroes is a valid state.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <weir/context.hpp>

#include "guest/shared/activity.hpp"
#include "guest/shared/usage.hpp"

namespace weir {

static_assert(std::atomic<uint64_t>::is_always_lock_free);

/// Changes whenever anything in this file, or an inline module's data, does.
inline constexpr uint32_t layout_version = 1;
inline constexpr uint64_t segment_magic = 0x6d68732d72696577;  // "weir-shm"

struct SegmentHeader {
  uint64_t magic = segment_magic;
  uint32_t version = layout_version;
};

// The namespace: one page for each runtime.

inline constexpr std::string_view namespace_file = "namespace";
inline constexpr size_t max_stacks = 128;

/// Names a stack's segments. Random, so that no later stack or runtime is taken for it; 0 is none.
enum class StackId : uint64_t {};

struct NamespaceSegment {
  SegmentHeader header;
  /// Goes up after each mount and unmount.
  std::atomic<uint32_t> epoch;
  /// Set when a daemon has stopped in good order. Those who are attached keep their stacks.
  std::atomic<uint32_t> is_stopped;
  /// The wall clock minus the monotonic one, by which a client tells that it is in a time namespace.
  std::atomic<int64_t> boot_time_ns;
  /// Processes between an exec and their attach, when they hold no lock on this file. Private runtimes only.
  std::atomic<uint32_t> arriving;
  /// A bit for each `--path` under which something was touched. Private runtimes only.
  std::atomic<uint64_t> touched_paths;
  std::array<std::atomic<StackId>, max_stacks> stacks;
};

/// Within the namespace's page, past the NamespaceSegment. The page of an earlier version has zeroes there.
inline constexpr size_t heartbeat_offset = 2048;
inline constexpr size_t namespace_size = heartbeat_offset + sizeof(uint32_t);
static_assert(sizeof(NamespaceSegment) <= heartbeat_offset);

/// The runtime's sign of life. It changes with each call served, and several times a second while calls wait.
inline std::atomic<uint32_t>& heartbeat_of(const NamespaceSegment& names) {
  auto* page = reinterpret_cast<std::byte*>(const_cast<NamespaceSegment*>(&names));
  return *reinterpret_cast<std::atomic<uint32_t>*>(page + heartbeat_offset);
}

// A stack's state: written by all its clients, and kept across epochs.

struct StateHeader {
  /// A bit of `cache_number`: not only root and the runtime's user may map the cache.
  static constexpr uint32_t cache_is_for_all_allowed = 1;
  /// A value of `overlay_ends_ns`.
  static constexpr int64_t overlay_has_ended = -1;

  SegmentHeader header;
  /// The epoch of the current shape; 0 once the stack is unmounted.
  std::atomic<uint32_t> epoch;
  /// Goes up at every change. That ends all leases, and those who wait sleep on it.
  std::atomic<uint32_t> generation;
  /// The `st_dev` of a store's FUSE mount; 0 if it has none.
  std::atomic<uint32_t> vfs_device;
  /// Changes whenever a store's shared cache is replaced; 0 if it has none.
  std::atomic<uint32_t> cache_number;
  /// When an inline stack's overlay expires; 0 if it has none. The first client to find that this time has passed
  /// writes `overlay_has_ended`, so an overlay expires without the runtime too.
  std::atomic<int64_t> overlay_ends_ns;
  /// See wake_if_asleep.
  std::atomic<uint32_t> is_runtime_asleep;
  Activity activity;
};
static_assert(offsetof(StateHeader, activity) == 64);

/// One shard of a channel's counters. Its owner adds without a bus lock; all others add to the common shard.
struct alignas(64) CounterShard {
  struct Direction {
    std::atomic<uint64_t> calls;
    std::atomic<uint64_t> bytes;
  };

  std::atomic<uint64_t> owner;
  std::atomic<int64_t> claimed_at_ns;
  std::array<Direction, 2> moved;  ///< By Op::read and Op::write.
  /// The index of the CallerUsage that `moved` counts for, plus one; or 0.
  std::atomic<uint32_t> caller;
};
static_assert(sizeof(CounterShard) == 64);

/// Followed by shards_of(channel) shards.
struct alignas(64) ChannelCounters {
  CounterShard common;
  std::atomic<uint64_t> sync_calls;
  std::atomic<uint64_t> metadata_calls;
  std::atomic<uint64_t> wait_ns;
  /// What the overlay asks of the channel's callers, and of those of the channels made from it. The runtime writes
  /// them.
  std::atomic<bool> is_timed;
  std::atomic<bool> writes_back;
  /// Some of the processes that have made calls, in which the runtime looks for one that hangs. 0 is a free place.
  std::array<std::atomic<uint32_t>, 8> recent_pids;
};
static_assert(sizeof(ChannelCounters) == 128);

/// Channels that `per` rules make are numbered after all named ones.
inline constexpr uint32_t first_made_channel = 65536;
inline constexpr uint32_t max_made_channels = 1024;

/// The first channels are nearly always the busy ones; the rest must stay small enough to have thousands.
constexpr uint32_t shards_of(ChannelId channel) {
  const auto index = static_cast<uint32_t>(channel);
  if (index < channels_per_chunk) return 64;
  return index < 256 || index >= first_made_channel ? 4 : 1;
}
constexpr uint32_t counters_stride(ChannelId channel) {
  return sizeof(ChannelCounters) + shards_of(channel) * sizeof(CounterShard);
}

/// An entry of an open-addressed table. Whoever finds its key without `is_named` writes the same name again,
/// so a client that dies half way harms nobody.
struct MadeChannel {
  /// A `key` that lookups pass over, and that a new channel may take.
  static constexpr uint64_t vacated = 1;

  std::atomic<uint64_t> key;
  std::atomic<uint32_t> is_named;
  ChannelId parent;
  uint32_t number;  ///< The user or group.
  Per per;
  uint8_t job_length;
  std::array<char, 106> job;
};

// A stack's shape: read-only to clients, and replaced whole. Offsets count from the start of their segment.

inline constexpr size_t max_modules = 32;
inline constexpr size_t scratch_bytes = 256;

struct ShapeModule {
  std::array<char, 48> type;
  uint32_t object_offset;
  uint32_t data_offset;
  uint32_t chunk_table_offset;
  uint32_t shared_offset;  ///< In the state.
  uint32_t channel_stride;
  uint16_t scratch_offset;
  ModuleIndex next;
};

struct Shape {
  SegmentHeader header;
  StackId id;
  uint32_t epoch;
  uint32_t state_size;
  uint32_t layer;
  Kind kind;
  bool reads_thread;
  /// Its modules run in the runtime, and clients may only read its state.
  bool is_queued;
  bool has_limits;
  /// The stack is a store: a client sends it the calls themselves, and does not ask for grants.
  bool holds_files;
  /// Calls reach it through the kernel, so a client leaves it alone.
  bool is_behind_vfs;
  bool reads_data;
  uint8_t module_count;
  Slice<char> path;
  uint32_t counters_table_offset;
  uint32_t made_channels_offset;  ///< In the state; 0 if the stack makes none.
  std::array<ShapeModule, max_modules> modules;
};

/// Turns the processor's ticks into the machine's time. A `factor` of 0 means that ticks cannot be relied on.
struct TickScale {
  uint64_t base_ticks;
  int64_t base_ns;
  /// Nanoseconds in 2^32 ticks.
  int64_t factor;
};

/// Lies between a Shape and its path. The shapes of version 0.1.0 have none, which means all zeroes.
struct ShapeExtension {
  struct Module {
    /// Of an outside module's inline half, which is a shared library.
    uint64_t code_hash;
    Slice<std::byte> code;
    uint32_t shared_size;
    Needs needs;
    /// Of a module that only observes. The Shape calls it `noop`, so a client of version 0.1.0 keeps its limits.
    std::array<char, 48> type;
  };

  TickScale ticks;
  /// Of all the modules together.
  Needs needs;
  /// The stack is inline, and the runtime also serves it to programs that lack the code of some module.
  bool has_queues;
  /// The stack is inline, and has only a module that only observes, and then Weir's own driver.
  bool only_observes;
  /// Of the table of CallerUsage, in the state; 0 if the runtime keeps no history.
  uint32_t usage_offset;
  std::array<Module, max_modules> modules;
  /// Under an overlay, the ShapeModules that take the place of the Shape's when the overlay has ended. They are the
  /// same modules, with the stack's own options.
  Slice<ShapeModule> fallback;
  Needs fallback_needs;
};

inline const ShapeExtension& extension_of(const Shape& shape) {
  static constexpr ShapeExtension none{};
  const bool has_one = shape.path.offset >= sizeof(Shape) + sizeof(ShapeExtension);
  return has_one ? *reinterpret_cast<const ShapeExtension*>(&shape + 1) : none;
}

/// `stack-ID.state` and `stack-ID.shape`; for a store also its shared cache and its table of callers.
class SegmentName {
 public:
  enum class Part : uint8_t { state, shape, cache, table };

  constexpr SegmentName(StackId id, Part part) {
    const std::string_view suffix = std::array{".state", ".shape", ".cache", ".table"}[uint8_t(part)];
    size_t at = prefix.size();
    for (size_t index = 0; index < at; ++index) letters_[index] = prefix[index];
    for (int shift = 60; shift >= 0; shift -= 4) letters_[at++] = "0123456789abcdef"[uint64_t(id) >> shift & 15U];
    for (const char letter : suffix) letters_[at++] = letter;
  }

  [[nodiscard]] constexpr std::string_view text() const { return {letters_.data(), letters_.size()}; }

  static constexpr std::string_view prefix = "stack-";

 private:
  std::array<char, 28> letters_{};
};

}  // namespace weir
