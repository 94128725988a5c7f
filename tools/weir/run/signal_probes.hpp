// Tells a signal that was sent to `weir run` alone from one that was sent to its process group, or to its whole
// service. The kernel describes all three alike, so two other processes are asked: one in the group, and one outside
// it.
#pragma once

#include <csignal>
#include <span>
#include <string_view>

#include "base/descriptor.hpp"

namespace weir::cli {

struct ReceivedSignal {
  siginfo_t information{};
  bool has_reached_group = false;
  bool has_reached_others = false;
};

class SignalProbes {
 public:
  /// Starts the probes from the seccomp supervisor's file, which lies beside `interposer`. They are not children of
  /// this process, and end when this object does. All signals must be blocked.
  explicit SignalProbes(std::string_view interposer);

  /// Finds out which probes each signal has reached. It waits a few milliseconds, once for all signals, because a
  /// service manager signals its processes one after another.
  void compare(std::span<ReceivedSignal> signals);

 private:
  /// Returns whether both probes have had all the signals.
  bool ask(std::span<ReceivedSignal> signals);

  Descriptor inner_;
  Descriptor outer_;
};

}  // namespace weir::cli
