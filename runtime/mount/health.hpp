// Reports the state of stacks, to the log and to `weir ls`, and restarts a store whose device works again.
#pragma once

#include "runtime/mount/runtime_context.hpp"

namespace weir {

class HealthMonitor {
 public:
  void poll(RuntimeContext& context, const Moment& now);

 private:
  /// What has been logged and done about a running stack that has been full or has failed.
  struct History {
    std::string logged{};
    Instant logged_at{};
    Duration back_off{};
    Instant next_restart{};
  };

  std::map<StackId, History> histories_;
};

/// See Runtime::list.
Value list_stacks(const StackTable& stacks, const Peer& peer);

}  // namespace weir
