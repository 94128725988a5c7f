// A call that the supervisor has taken, and how far it has come. It lies in memory that the standby shares: the kernel
// writes the call here as it hands it over, so none is ever lost.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "guest/arch/newer_linux.hpp"

namespace weir::supervisor {

/// Results that the kernel acts on, once it has dealt with a signal, and that no program sees.
inline constexpr int restart_or_interrupt = 512;  // ERESTARTSYS
inline constexpr int restart = 513;               // ERESTARTNOINTR

/// The call's result or negated errno; nothing if the thread is to make the call itself.
using Reply = std::optional<int64_t>;
inline constexpr Reply proceed = std::nullopt;

class alignas(128) Slot {
 public:
  void clear();

  // Around a call that the supervisor makes for the thread.

  /// The call may be made again if the thread's `descriptor` is first moved back to `position`.
  void begin_at_position(int descriptor, int64_t position);
  /// The call must not be made again.
  void begin_once() { progress_ = Progress::unknown; }
  /// Returns `reply`.
  Reply end(Reply reply);

  /// For the standby: the reply to the call, or `proceed` if it is still to be made.
  Reply recover();

  seccomp_notif notification;
  /// By a copy that the supervisor makes for the thread.
  std::atomic<int64_t> moved;

 private:
  enum class Progress : uint8_t { none, moves_position, unknown, ended };

  std::atomic<Progress> progress_;
  int descriptor_;
  int64_t position_;
  int64_t result_;
};

}  // namespace weir::supervisor
