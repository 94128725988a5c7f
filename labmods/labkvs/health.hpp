// Tells the runtime when the store is full or its device fails, and probes a failed device until it works again.
#pragma once

#include "log.hpp"

namespace weir::labkvs {

class HealthMonitor {
 public:
  HealthMonitor(Executor& executor, Log& log);
  HealthMonitor(const HealthMonitor&) = delete;

  void note_failed_read(uint64_t place, int64_t error);
  /// A change that would have taken `growth` bytes was refused.
  void note_no_room(uint64_t growth);
  /// Call this after each change.
  void note_room(uint64_t free) {
    if (refused_growth_ == 0 || free < refused_growth_) return;
    refused_growth_ = 0;
    report();
  }
  /// Returns once no probe is running.
  Task<int64_t> stop();

 private:
  void report();
  Task<int64_t> probe();

  Executor& executor_;
  Log& log_;
  uint64_t refused_growth_ = 0;
  uint64_t unreadable_place_ = 0;
  int64_t read_error_ = 0;
  /// The log has failed, but a probe has since rewritten and synced all that the device lacked.
  bool is_written_again_ = false;

  Timer timer_;
  Duration back_off_{};
  bool is_probing_ = false;
  bool is_stopping_ = false;
  Signal probe_ended_;
};

}  // namespace weir::labkvs
