// How much of what a channel moves really reaches a device, by what /proc says of its processes.
#pragma once

#include <map>
#include <weir/value.hpp>

namespace weir {

class DeviceUse {
 public:
  /// The part, from 0 to 1, for each channel whose `processes`, as Watch::activity lists them, have moved data since
  /// the last call. A process that cannot be looked at counts as having had no cache hits.
  std::map<std::string, double> fractions(const Value& processes);

 private:
  struct Bytes {
    double moved = 0;
    double at_device = 0;
  };

  std::map<std::string, Bytes> by_pid_;
};

}  // namespace weir
