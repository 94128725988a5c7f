// Network file systems for a benchmark: sshfs over a slow link, and rclone's cache in front of it.
#pragma once

#include <unistd.h>

#include <memory>
#include <optional>

#include "bench/support/process.hpp"

namespace weir::bench {

/// A FUSE server that stays in the foreground. Its directory is mounted while this lives.
class FuseMount {
 public:
  FuseMount(std::string directory, const Words& server);
  FuseMount(const FuseMount&) = delete;
  ~FuseMount();

  [[nodiscard]] const std::string& path() const { return directory_; }

 private:
  std::string directory_;
  std::optional<Process> server_;
};

/// The scratch folder `served`, mounted by sshfs. A new one has nothing in the kernel's caches.
class Share {
 public:
  struct Options {
    /// The scratch folder to mount it at.
    std::string folder = "share";
    /// The time that each request takes to reach sftp-server. Any number may be on their way.
    Duration delay = 1ms;
    /// With a bound, the link carries one request at a time, in order, with the data that it writes or asks for.
    ByteRate bandwidth = ByteRate::unlimited();
    /// Lets every user in.
    bool is_public = false;
  };
  /// A link of 64 MiB/s within one building. Serve it from memory, so that it is the only bottleneck.
  static Options ordered(std::string folder = "share") {
    return {std::move(folder), 200us, ordered_bandwidth, ::geteuid() == 0};
  }
  static constexpr ByteRate ordered_bandwidth{64 << 20};
  /// In a file that the link maps.
  struct LinkState;

  Share(const Scratch& scratch, const Options& options);
  explicit Share(const Scratch& scratch) : Share{scratch, Options{}} {}

  [[nodiscard]] const std::string& path() const { return mount_.path(); }
  void set_bandwidth(ByteRate bandwidth) const;
  /// Since it was mounted.
  [[nodiscard]] double requests() const;
  [[nodiscard]] double bytes() const;

 private:
  std::shared_ptr<LinkState> link_;
  FuseMount mount_;
};

}  // namespace weir::bench
