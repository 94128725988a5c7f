// What a probe makes its calls on. Any of these may wait for a device or a server.
//
// A probe must not change what the command sees. So it gives a file a name only where the user has asked for that. And
// it holds a file open only where that cannot get in the way: on a network file system, a deleted file that is still
// open keeps its directory from being removed, and any open file keeps a mount busy.
#pragma once

#include <random>

#include "guest/attach/kernel.hpp"
#include "tools/weir/backoff/used_files.hpp"

namespace weir::cli {

class ProbeFiles {
 public:
  enum class Calls : uint8_t { none, round_trips, reads, syncs, reads_and_syncs };

  /// The probe's own file goes near `first`. With `is_chosen`, it goes into that directory, and may have a name.
  ProbeFiles(const UsedFile& first, bool is_chosen);

  /// Picks a file to read, if there is no file of the probe's own. `rate` is the fastest that the command may read.
  void consider(std::span<const UsedFile> files, double rate);

  struct Times {
    Calls calls = Calls::none;
    /// Of the slowest call, and of all.
    Duration slowest{};
    Duration total{};
  };
  /// Makes one call of each kind that it can.
  Times call();

 private:
  struct alignas(4096) Block {
    std::array<uint64_t, 512> words;
  };

  bool make_own_file(const std::string& directory, bool may_name);
  bool try_to_read(const std::string& route, uint64_t least_size);
  void search(const std::string& directory);
  [[nodiscard]] bool may_hold_files() const;

  UsedFile first_;
  guest::ScopedDescriptor file_{-EBADF};
  bool is_own_ = false;
  bool is_direct_ = false;
  uint64_t size_ = 0;
  /// Of a file that is held only while the command reads it.
  std::string borrowed_path_;
  std::mt19937_64 random_{std::random_device{}()};
  Block block_{};
};

}  // namespace weir::cli
