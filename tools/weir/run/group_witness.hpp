// Tells a signal that was sent to `weir run` alone from one that was sent to its process group or to its whole service,
// which the command has received too. The kernel describes both alike, so another process in the group is asked.
#pragma once

#include <sys/types.h>

#include "runtime/base/descriptor.hpp"

namespace weir::cli {

class GroupWitness {
 public:
  /// Starts that process, which is nobody's child, and ends when this object does. All signals must be blocked.
  GroupWitness();

  /// Whether it has received `signal` from `sender` too. If not, this takes a few milliseconds: a service manager
  /// signals its processes one after another.
  bool has_received(int signal, pid_t sender);

 private:
  bool take(int signal, pid_t sender);

  Descriptor socket_;
};

}  // namespace weir::cli
