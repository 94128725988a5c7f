// Notices when the program's handler for SIGINT, SIGTERM or SIGQUIT runs, on any thread. Such a handler often only sets
// a flag, so a call that waits for a limit must then go ahead for the program to stop. Freestanding.
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>

#include "guest/inline/executor.hpp"

namespace weir {

inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGQUIT};

constexpr bool is_stop_signal(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGQUIT; }

/// As in the masks that /proc shows.
constexpr uint64_t signal_bit(int signal) { return uint64_t{1} << static_cast<unsigned>(signal - 1); }
inline constexpr uint64_t stop_signal_bits = signal_bit(SIGINT) | signal_bit(SIGTERM) | signal_bit(SIGQUIT);

using SignalHandler = void (*)(int);

/// A function to install in place of `handler`, with or without SA_SIGINFO: it calls `handler`, and counts the signal.
/// SIG_DFL and the like are returned as they are, and so is a handler beyond the 32nd different one.
SignalHandler counting_handler(SignalHandler handler);
/// Undoes `counting_handler`.
SignalHandler original_handler(SignalHandler handler);

namespace detail {
extern constinit std::atomic<uint32_t> stop_signal_count;
}

/// Made when a call begins.
class StopCheck {
 public:
  /// Whether a counting handler has run since.
  [[nodiscard]] bool is_requested() const { return count() != count_at_start_; }

 private:
  static uint32_t count() { return detail::stop_signal_count.load(std::memory_order_relaxed); }

  uint32_t count_at_start_ = count();
};

/// A thread whose waits end early when the program is told to stop.
struct StoppableWaiter : Waiter {
  explicit StoppableWaiter(StopCheck check = {}) : stop{check} {}
  bool is_expedited() override { return stop.is_requested(); }

  StopCheck stop;
};

}  // namespace weir
