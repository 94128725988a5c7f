// Bringing what the source has into the cache: attributes, data, links and listings. Freestanding.
#pragma once

#include "changes.hpp"
#include "update.hpp"

namespace weir::labmods::caching {

inline constexpr Duration forever = Duration::max();
inline constexpr Duration default_ttl = 60s;

/// What all who use a cache through one stack share.
struct Usage {
  // In the order of LocalCache::counters.
  std::atomic<uint64_t> hits;
  std::atomic<uint64_t> misses;
  std::atomic<uint64_t> saved_bytes;
  std::atomic<uint64_t> fetched_bytes;
  std::atomic<uint64_t> evictions;

  alignas(64) std::atomic<Bytes> size_limit;
  /// False on a file system that is mounted noexec.
  std::atomic<bool> can_execute;
  /// The first errno with which the cache itself has failed.
  std::atomic<int> problem;
  /// After such a failure nothing is copied for a while, since each try would read the source in vain.
  std::atomic<Instant> paused_until;

  /// The minor number of the source's device that was last looked at, and its type.
  std::atomic<uint64_t> file_system;

  enum class Remark : uint8_t { none, due, made };
  /// A raised ttl has kept a file from being copied, which is the opposite of what its user wanted.
  std::atomic<Remark> young_files;

  void note_problem(int error) {
    int none = 0;
    // These are the program's own limits.
    if (error != EMFILE && error != ENFILE && error != EINTR) problem.compare_exchange_strong(none, error);
  }
};

/// Ends a sentence that begins "the cache".
std::string_view problem_text(int error);

/// What a copy of that size is taken to need.
constexpr Bytes room_for(uint64_t size) {
  constexpr uint64_t block = 4096;
  return {std::max<uint64_t>((size + block - 1) / block, 1) * block};
}

/// Whether the entry may answer for the source.
bool is_fresh(Index index, const Found& found, std::string_view path, Duration ttl, Instant now);
struct stat status_from(const Attributes& attributes);
/// For a copy that was not as its entry says. The next call fetches it again.
void reject_copy(Index index, Usage& usage, Key key, uint64_t tag);

class Fetcher {
 public:
  enum class Outcome : uint8_t { copied, present, changed_lately, no_room, unfit, failed };
  /// A copy that is `demanded` evicts others whatever their use.
  enum class Urge : bool { on_a_miss, demanded };

  /// `cause` has the path, and says who pays for the calls to the source.
  Fetcher(Blocking& blocking, Folder& folder, Usage& usage, Duration ttl, const Request& cause);

  /// Asks the source, and renews or replaces the entry. Empty if nothing can be kept.
  Found look_up();
  /// Asks the source whether the user has the rights in `mode`, of R_OK and X_OK.
  void check_access(Found& found, int mode);
  /// Gives a fresh entry its copy. If another process is making one, a small copy is waited for.
  Outcome fetch(Found& found, Urge urge = Urge::on_a_miss);
  /// Whether the caller's descriptor is open on the entry's file, which now has another device or inode number.
  bool is_renumbered(const Found& found, int descriptor);
  /// For a link that has a copy. Returns its length, or -1.
  long read_link(const Found& found, std::span<char> text);

  /// Of the last call to the source that failed.
  [[nodiscard]] int source_error() const { return source_error_; }

 private:
  class Partial;

  bool admit(Op op, Bytes size = 0_B);
  [[nodiscard]] bool has_changed_lately(const Attributes& attributes) const;
  uint32_t file_system_of(const Attributes& attributes);
  bool is_same_file(const Attributes& earlier, const Attributes& now);
  bool is_as_recorded(const OpenFile& source, const Found& found, Partial& partial);
  /// Finds the entry again under the lock. False if it is no longer what `found` says.
  bool find_again(const Update& update, Found& found);
  bool verify(Found& found);
  Outcome reserve(Found& found, Bytes size, Urge urge);
  Outcome fetch_file(Found& found, Partial& partial, Urge urge);
  Outcome copy_data(const OpenFile& source, Found& found, Partial& partial);
  Outcome fetch_names(Found& found, Partial& partial);
  long read_listing(const Found& found, Partial& partial, Buffer& buffer);
  Outcome publish(Found& found, Partial& partial);
  Outcome fail_locally(int error);
  Outcome fail_at_source(long error);

  Blocking& kernel_;
  Folder& folder_;
  Usage& usage_;
  Duration ttl_;
  const Request& cause_;
  Text path_;
  int source_error_ = 0;
};

}  // namespace weir::labmods::caching
