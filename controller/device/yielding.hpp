// `weir run --yield` on a local disk: full speed while it is idle, and a floor while others use it. No clock or I/O.
#pragma once

#include <deque>
#include <string>
#include <weir/units.hpp>

namespace weir::controller {

/// Faster than any device.
inline constexpr double full_speed = 0x1p35;

struct Traffic {
  /// Bytes.
  double read = 0;
  double written = 0;
  /// A command's calls, or a disk's flushes of its cache.
  double syncs = 0;
};

/// From the text of a disk's `stat` file in sysfs.
Traffic parse_disk_traffic(const std::string& text);

/// Tells whether anybody but the command uses one disk.
class OtherUsers {
 public:
  /// Takes in what the disk and the command have done since the last step.
  void step(Instant now, Traffic of_disk, Traffic of_command);
  [[nodiscard]] Instant seen_at() const { return seen_at_; }

 private:
  /// What the command has done and the disk has yet to show. What never shows, as on another disk, expires.
  struct Credit {
    std::deque<std::pair<Instant, double>> entries;

    /// Adds `earned` to the credit, pays `seen` from it, and returns the part of `seen` that it did not cover.
    double spend(Instant now, double earned, double seen, Duration lifetime);
  };

  Credit reads_;
  Credit writes_;
  Credit flushes_;
  Instant read_at_{};
  /// The recent periods in which something was written that the command did not write.
  std::deque<Instant> written_in_;
  Instant seen_at_{};
};

class Yielder {
 public:
  static constexpr Duration interval = 25ms;

  explicit Yielder(ByteRate floor) : floor_{floor}, rate_{floor} {}

  /// The rate is the floor until there has been time to see who else uses the disk.
  void note_new_disk(Instant now) { new_disk_at_ = now; }
  ByteRate step(Instant now, Instant others_seen_at);

 private:
  ByteRate floor_;
  ByteRate rate_;
  Instant new_disk_at_{};
};

}  // namespace weir::controller
