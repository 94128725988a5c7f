// Tells a waiting call of libweir that a handler for SIGINT, SIGTERM or SIGQUIT has run.
#pragma once

#include "guest/door/stop_signals.hpp"

namespace weir::native {

/// libweir does not see a program install its handlers. So it puts counting ones in their place while some call waits,
/// and the program's own back afterwards.
class StopSignalWatcher {
 public:
  StopSignalWatcher() = default;
  StopSignalWatcher(const StopSignalWatcher&) = delete;
  StopSignalWatcher& operator=(const StopSignalWatcher&) = delete;
  ~StopSignalWatcher() {
    if (is_waiting_) end_wait();
  }

  /// Whether a handler has run since the call first had to wait.
  bool is_requested(bool has_to_wait) {
    if (has_to_wait) wait();
    return check_.is_requested();
  }
  void end_wait();

 private:
  void wait();

  StopCheck check_;
  bool is_waiting_ = false;
};

}  // namespace weir::native
