#include "client/stop_signal_watcher.hpp"

#include <utility>

namespace weir::native {
namespace {

constinit std::atomic<uint32_t> waiting_calls{0};

void replace_handlers(SignalHandler (*replacement_for)(SignalHandler)) {
  for (const int signal : stop_signals) {
    struct sigaction action {};
    if (::sigaction(signal, nullptr, &action) != 0) continue;
    const SignalHandler found = std::exchange(action.sa_handler, replacement_for(action.sa_handler));
    if (action.sa_handler == found) continue;
    // Another thread may have installed a new one in between.
    struct sigaction replaced {};
    if (::sigaction(signal, &action, &replaced) == 0 && replaced.sa_handler != found) {
      ::sigaction(signal, &replaced, nullptr);
    }
  }
}

}  // namespace

bool StopSignalWatcher::may_wait() {
  if (!std::exchange(is_waiting_, true)) ++waiting_calls;
  // Each time, since the program or a call that has just ended may have changed them.
  replace_handlers(counting_handler);
  return true;
}

void StopSignalWatcher::end_wait() {
  if (std::exchange(is_waiting_, false) && --waiting_calls == 0) replace_handlers(original_handler);
}

}  // namespace weir::native
