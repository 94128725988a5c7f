// For --yield: the disks beneath the file systems that a command uses, and what it and others do on each.
#pragma once

#include "controller/device/yielding.hpp"
#include "tools/weir/backoff/used_files.hpp"

namespace weir::cli {

class WatchedDisks {
 public:
  explicit WatchedDisks(ByteRate floor) : yielder_{floor} {}

  /// False if the file's storage has no counters on this machine.
  bool note_use(const UsedFile& file, Instant now);
  /// The command's rate, if any disk is watched. `syncs` and `writes` are its calls since the last step.
  std::optional<double> step(Instant now, double syncs, double writes);

 private:
  struct Disk {
    controller::Traffic traffic;
    controller::OtherUsers others{};
    bool is_written = false;
  };

  controller::Yielder yielder_;
  std::map<dev_t, std::vector<std::string>> disks_of_device_;
  std::map<std::string, Disk> disks_;
  std::array<uint64_t, 2> moved_{};
  /// When the command last had a file open with O_SYNC or O_DSYNC, whose every write is a sync.
  Instant wrote_through_at_{};
};

}  // namespace weir::cli
