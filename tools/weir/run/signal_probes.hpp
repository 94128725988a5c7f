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
  /// Starts those processes from the supervisor's file, which lies beside `interposer`. They are nobody's children,
  /// and end when this object does. All signals must be blocked.
  explicit SignalProbes(std::string_view interposer);

  /// Finds out whom else the signals have reached. This takes a few milliseconds, however many they are: a service
  /// manager signals its processes one after another.
  void compare(std::span<ReceivedSignal> signals);

 private:
  /// Whether both probes have had them all.
  bool ask(std::span<ReceivedSignal> signals);

  Descriptor inner_;
  Descriptor outer_;
};

}  // namespace weir::cli
