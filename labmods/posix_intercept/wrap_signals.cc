// Calls that install signal handlers. Those for the signals that stop a program are replaced by counting ones, which
// the program never sees.
#include "process.hpp"
#include "runtime/inline/stop_signals.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

SignalHandler to_install(int signal, SignalHandler handler) {
  return is_stop_signal(signal) && !is_left_alone() ? counting_handler(handler) : handler;
}

}  // namespace

WEIR_WRAP(int, sigaction, int signal, const struct sigaction* action, struct sigaction* earlier) {
  struct sigaction counting {};
  if (action != nullptr && is_stop_signal(signal)) {
    counting = *action;
    counting.sa_handler = to_install(signal, action->sa_handler);
    action = &counting;
  }
  const int result = next_sigaction(signal, action, earlier);
  if (result == 0 && earlier != nullptr) earlier->sa_handler = original_handler(earlier->sa_handler);
  return result;
}
WEIR_ALIAS(__sigaction, sigaction);

#define WEIR_WRAP_SIGNAL(name)                                                 \
  WEIR_WRAP(SignalHandler, name, int number, SignalHandler handler) {          \
    return original_handler(next_##name(number, to_install(number, handler))); \
  }

WEIR_WRAP_SIGNAL(signal)
WEIR_WRAP_SIGNAL(sysv_signal)
WEIR_WRAP_SIGNAL(sigset)
WEIR_ALIAS(bsd_signal, signal);
WEIR_ALIAS(ssignal, signal);
WEIR_ALIAS(__sysv_signal, sysv_signal);

}  // namespace weir::intercept
