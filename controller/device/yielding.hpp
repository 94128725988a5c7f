// `weir run --yield`: full speed on an idle device, and a floor while others use it.
#pragma once

#include <deque>
#include <vector>
#include <weir/result.hpp>
#include <weir/units.hpp>

namespace weir::controller {

/// Bytes since some fixed time.
struct Traffic {
  double read = 0;
  double written = 0;
};

/// Decides the rate from what the devices did and what the command did. It has no clock of its own.
class Yielder {
 public:
  static constexpr Duration interval = 25ms;

  explicit Yielder(ByteRate floor) : floor_{floor}, rate_{floor} {}

  ByteRate step(Instant now, Traffic of_devices, Traffic of_command);

 private:
  /// The command's bytes that the devices have yet to show. Bytes that never show, as on another device, expire.
  struct Credit {
    std::deque<std::pair<Instant, double>> entries;

    /// Adds `earned` to the credit, pays `seen` from it, and returns the part of `seen` that it did not cover.
    double spend(Instant now, double earned, double seen, Duration lifetime);
  };

  ByteRate floor_;
  ByteRate rate_;
  Traffic devices_{-1};
  Traffic command_;
  Credit reads_;
  Credit writes_;
  Instant others_seen_at_{};
  Instant quiet_from_{};
};

/// The disks that hold `paths`, or all disks if there are no paths or one of them is on none.
class Disks {
 public:
  static Result<Disks> under(const std::vector<std::string>& paths);
  [[nodiscard]] Traffic traffic() const;

 private:
  std::vector<std::string> stat_files_;
};

}  // namespace weir::controller
