// The table of open files: what each descriptor is, and the way that its reads and writes take.
#pragma once

#include <weir/hash.hpp>

#include "guest/attach/kernel.hpp"
#include "guest/inline/lease.hpp"

namespace weir::intercept {

/// How glibc's DIR has begun since version 2.0.
struct StreamHead {
  int descriptor;
  int lock;
  size_t capacity;
  size_t size;
  size_t offset;
};

/// A route is a lease's key, or one of these.
inline constexpr RouteKey route_unknown = 0;
/// Never governed.
inline constexpr RouteKey route_free = 1;
/// Not governed until a daemon's namespace changes.
constexpr RouteKey route_free_in_epoch(uint32_t epoch) { return RouteKey{epoch} + 2; }

/// By Op::read and Op::write.
using Routes = std::array<std::atomic<RouteKey>, 2>;

struct alignas(64) File {
  enum class State : uint8_t {
    unknown,
    being_found,  ///< Some thread is writing the path.
    named,        ///< The path is known, but not yet the type.
    holds_data,   ///< A regular file or a block device.
    directory,
    other,
  };

  /// Null until the entry is first written, and in one that is not in the table.
  std::atomic<Routes*> routes;
  std::atomic<State> state;
  /// The kernel has confirmed that it holds data.
  std::atomic<bool> is_verified;
  uint16_t path_length;
  /// A page for paths that do not fit. It stays with the entry, so a thread that races with close reads no freed
  /// memory.
  char* long_path;
  /// What the door to stores has found it to be; 0 until it has looked.
  std::atomic<uint64_t> token;
  /// With such a token, the number of the store's file, or 0.
  std::atomic<uint64_t> node;
  // For observers. 0 if it is not known.
  std::atomic<uint64_t> path_hash;
  std::atomic<uint64_t> position_plus_one;
  Observation::Hint hint;
  /// Not 0 if it is open on a cache's copy of `path`; see copies.hpp.
  std::atomic<uint64_t> copy_tag;
  std::atomic<uint32_t> open_number;
  uint32_t opened_at;
  /// It is a directory stream's, whose buffer was filled with the whole listing.
  bool is_listed;
  /// The copy is that listing.
  bool is_listing;
  std::array<char, 166> short_path;

  [[nodiscard]] std::string_view path() const {
    const size_t length = path_length;
    return {length > short_path.size() ? long_path : short_path.data(), length};
  }
  /// As far as the interposer has seen: another descriptor may share it. `unknown_offset` unless the file is observed.
  [[nodiscard]] uint64_t position() const { return position_plus_one.load(std::memory_order_relaxed) - 1; }
  void set_position(uint64_t position) { position_plus_one.store(position + 1, std::memory_order_relaxed); }
  uint64_t hash_of_path() {
    if (path_hash.load(std::memory_order_relaxed) == 0) path_hash.store(mix(0, path()), std::memory_order_relaxed);
    return path_hash.load(std::memory_order_relaxed);
  }
  void reset(State new_state);
  /// For a store's file, whose token stays.
  void name_as_data(std::string_view its_path);
};

inline constexpr unsigned files_per_chunk = 1024;

namespace detail {
struct FileChunk {
  /// Apart from the entries, so that reading many files in turn needs few cache lines.
  std::array<Routes, files_per_chunk> routes;
  std::array<File, files_per_chunk> files;
};

extern constinit FileChunk first_files;
extern constinit std::array<std::atomic<FileChunk*>, 1024> later_files;

[[gnu::always_inline]] inline FileChunk* chunk_of(unsigned number) {
  if (number < files_per_chunk) [[likely]] {
    return &first_files;
  }
  if (number / files_per_chunk >= later_files.size()) return nullptr;
  return later_files[number / files_per_chunk].load(std::memory_order_acquire);
}
}  // namespace detail

/// Null where the table has no entry yet.
[[gnu::always_inline]] inline File* file_entry(int descriptor) {
  const auto number = static_cast<unsigned>(descriptor);
  detail::FileChunk* chunk = detail::chunk_of(number);
  return chunk != nullptr ? &chunk->files[number % files_per_chunk] : nullptr;
}

[[gnu::always_inline]] inline RouteKey route_of(int descriptor, Op op) {
  const auto number = static_cast<unsigned>(descriptor);
  const detail::FileChunk* chunk = detail::chunk_of(number);
  if (chunk == nullptr) return route_unknown;
  return chunk->routes[number % files_per_chunk][static_cast<size_t>(op)].load(std::memory_order_relaxed);
}

/// No entry at or above it is in use.
int descriptors_end();
/// The entry, made if need be; null if the table must be left alone.
File* writable_entry(int descriptor);
/// Records a file that was just opened by a path with no symbolic link in it.
void remember_file(int descriptor, std::string_view path, bool is_regular = false);
/// Records a new pipe or socket. Returns `descriptor`.
int remember_other(int descriptor);
/// Records that `copy`, if it is not negative, now refers to what `original` does. Returns `copy`.
int remember_copy(int original, int copy);
/// For a descriptor that is about to be closed, or that came from somewhere unknown. Returns `descriptor`.
int forget_file(int descriptor);
void forget_files(unsigned first, unsigned last);

inline guest::FixedText<40> link_in_proc(int descriptor) {
  guest::FixedText<40> link;
  return link << "/proc/self/fd/" << long{descriptor};
}

/// The path that /proc gives for it. False if there is no /proc.
bool read_descriptor_link(int descriptor, guest::PathText& path);

/// What a descriptor is. It asks the kernel only for what the table lacks, and adds that to the table where it may.
class FileLookup {
 public:
  explicit FileLookup(int descriptor);
  FileLookup(const FileLookup&) = delete;
  FileLookup& operator=(const FileLookup&) = delete;
  ~FileLookup() = default;

  /// Empty for what has no place in the file system.
  [[nodiscard]] std::string_view path() const {
    return file_->state == File::State::other ? std::string_view{} : file_->path();
  }
  [[nodiscard]] uint64_t copy_tag() const { return file_->copy_tag.load(std::memory_order_relaxed); }
  bool holds_data();
  /// Asks the kernel after all, as is worth doing before a wait. Returns false, and notes it, if the table was wrong.
  bool verify(struct stat& status);
  /// The same for a caller that needs no size. After the first time, it only asks whether the file is seekable.
  bool verify();
  void set_route(Op op, RouteKey route);
  /// Null if the file is not in the table.
  [[nodiscard]] File* entry() const { return file_ != &temporary_ ? file_ : nullptr; }

 private:
  void find(File& file) const;

  int descriptor_;
  File* file_;
  File temporary_;
};

/// Appends the working directory. False if it has no path.
bool append_working_directory(guest::PathText& path, uint64_t time_slice);
void forget_working_directory();
/// Goes up with each `forget_working_directory`.
uint32_t working_directory_changes();
void refresh_working_directory();

}  // namespace weir::intercept
