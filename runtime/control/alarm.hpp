// Two timers, one for each clock. They become readable when something falls due, and never otherwise.
#pragma once

#include "base/descriptor.hpp"
#include "runtime/mount/settings.hpp"

namespace weir::control {

class Alarm {
 public:
  Alarm();

  void set(const Due& due);
  /// Clears the timers after one has fired. Returns true if the cause was that somebody set the wall clock.
  bool acknowledge();

  [[nodiscard]] const Descriptor& steady() const { return steady_; }
  [[nodiscard]] const Descriptor& wall() const { return wall_; }

 private:
  Descriptor steady_;
  Descriptor wall_;
  Due set_for_;
};

}  // namespace weir::control
