// Tells a waiting call of libweir that a handler for SIGINT, SIGTERM or SIGQUIT has run.
#pragma once

#include "guest/door/stop_signals.hpp"

namespace weir::native {

/// libweir does not see a program install its handlers. So it puts counting handlers in their place while some call
/// waits, and the program's own back afterwards.
class StopSignalWatcher final : public StoppableWaiter {
 public:
  StopSignalWatcher() = default;
  StopSignalWatcher(const StopSignalWatcher&) = delete;
  StopSignalWatcher& operator=(const StopSignalWatcher&) = delete;
  ~StopSignalWatcher() { end_wait(); }

  bool may_wait() override;
  void end_wait();

 private:
  bool is_waiting_ = false;
};

}  // namespace weir::native
