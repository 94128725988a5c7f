// How much of what a channel moves really reaches a device, by what /proc says of its processes.
#pragma once

#include <map>
#include <weir/value.hpp>

namespace weir {

class DeviceUse {
 public:
  /// The part, from 0 to 1, for each channel whose `processes`, as Watch::activity lists them, have moved data since
  /// the last call. A process counts as having had no cache hits if it cannot be looked at, or once it has been seen
  /// with a file open on FUSE or another file system whose reads /proc does not count.
  std::map<std::string, double> fractions(const Value& processes);

 private:
  struct Bytes {
    double moved = 0;
    double at_device = 0;
    bool uses_uncounted_files = false;
  };

  std::map<std::string, Bytes> by_pid_;
};

}  // namespace weir
