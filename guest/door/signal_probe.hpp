// How `weir run` asks the two signal probes, which are roles of the supervisor's executable.
//
// A question is a signal's number. The answer is the pid of its sender, if the probe has it pending.
#pragma once

#include <sys/types.h>

#include <csignal>

namespace weir::guest {

/// The only word of its command line, so that `pkill -f weir` does not reach it.
inline constexpr const char* signal_probe_name = "signal-witness";
/// The sockets of the probe in the process group of `weir run`, and of the one outside it.
inline constexpr int inner_probe_socket = 0;
inline constexpr int outer_probe_socket = 1;
inline constexpr pid_t no_sender = -1;

/// Returns its sender, or `no_sender` if it is not pending.
inline pid_t take_pending(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  siginfo_t information{};
  constexpr timespec no_time{};
  return ::sigtimedwait(&only, &information, &no_time) == signal ? information.si_pid : no_sender;
}

}  // namespace weir::guest
