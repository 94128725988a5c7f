// What the callers that read a store's shared cache write for the runtime to see: how much they have read, and which
// files they have opened with no request. The table is a file, so it survives a killed daemon. Freestanding.
//
// The file is a Header and then chunks of open files. A process owns a chunk while it holds a lock on the byte of the
// file that has the chunk's number. Its mapping keeps that lock, until the process ends or starts another program.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>

namespace weir {

struct OpenFile {
  /// 0 in a free slot.
  uint64_t handle;
  uint64_t node;
  uint64_t liveness_lock;
  uint64_t position;
  /// The user and pid of the process that opened the file. That process is never challenged.
  uint64_t opener;
  /// How many requests passed this file's challenge, but had the wrong handle.
  uint64_t wrong_guesses;
  /// The directory that the file was opened in, which is used to find the file's path.
  uint64_t directory;
  uint32_t flags;
  uint32_t user;
};

class CallerTable {
 public:
  static constexpr uint64_t own_version = 1;
  static constexpr size_t files_in_a_chunk = 1024;
  /// A multiple of every page size. The header takes the place of chunk 0.
  static constexpr size_t chunk_size = files_in_a_chunk * sizeof(OpenFile);
  static constexpr size_t most_chunks = 1024;
  static constexpr size_t size = most_chunks * chunk_size;

  struct alignas(128) Counts {
    std::atomic<uint64_t> read_calls;
    std::atomic<uint64_t> read_bytes;
    std::atomic<uint64_t> metadata_calls;
  };

  struct Header {
    uint64_t version;
    /// The highest chunk that has ever had an owner. Its memory, and that of all below it, is reserved.
    std::atomic<uint32_t> last_chunk;
    /// For each chunk, how many of its first slots its owner has used.
    std::array<std::atomic<uint16_t>, most_chunks> used;
    /// A thread adds to any one of these.
    std::array<Counts, 64> counts;
    /// Not 0 while the daemon waits on this futex for the counts to grow.
    std::atomic<uint32_t> is_runtime_asleep;
  };

  /// The handle of a file in this table has this bit, and its slot's number in the low bits.
  static constexpr uint64_t handle_bit = uint64_t{1} << 62U;
  static constexpr size_t slot_count = most_chunks * files_in_a_chunk;
  static constexpr bool has_handle(uint64_t handle) { return (handle & handle_bit) != 0; }

  /// For the runtime, which maps the whole file and keeps it open as `descriptor`.
  CallerTable(std::byte* memory, int descriptor) : memory_{memory}, descriptor_{descriptor} {}

  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(memory_); }

  /// Null if no caller has that file open.
  [[nodiscard]] OpenFile* find(uint64_t handle) const {
    const size_t slot = handle % slot_count;
    if (slot < files_in_a_chunk || slot / files_in_a_chunk > header().last_chunk) return nullptr;
    OpenFile& file = reinterpret_cast<OpenFile*>(memory_)[slot];
    return std::atomic_ref{file.handle} == handle ? &file : nullptr;
  }

  /// Between each side's store and its load. ThreadSanitizer has no fences.
  static void fence() {
#ifndef __SANITIZE_THREAD__
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  }

  /// Whether a caller has the node open. A caller notes its node and then checks that the shared cache still has it. So
  /// if the node is hidden there first, one of the two sees the other.
  [[nodiscard]] bool holds(uint64_t node) const {
    fence();
    const size_t last = std::min<size_t>(header().last_chunk, most_chunks - 1);
    for (size_t chunk = 1; chunk <= last; ++chunk) {
      const std::span files{reinterpret_cast<OpenFile*>(memory_ + chunk * chunk_size),
                            std::min<size_t>(header().used[chunk], files_in_a_chunk)};
      const auto has_node = [node](OpenFile& file) { return std::atomic_ref{file.node} == node; };
      if (std::ranges::any_of(files, has_node) && has_owner(chunk)) return true;
    }
    return false;
  }

  /// Whoever may write the table could name any file in it, so a store takes its handles from nobody else.
  [[nodiscard]] bool is_open_to(uint32_t user) const { return is_for_all_allowed || user == 0 || user == owner; }

  uint32_t owner = 0;
  bool is_for_all_allowed = false;

 private:
  [[nodiscard]] bool has_owner(size_t chunk) const {
    struct flock probe {
      F_WRLCK, SEEK_SET, static_cast<off_t>(chunk), 1, 0
    };
    return ::fcntl(descriptor_, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
  }

  std::byte* memory_;
  int descriptor_;
};

}  // namespace weir
