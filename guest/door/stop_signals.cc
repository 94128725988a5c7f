#include "guest/door/stop_signals.hpp"

#include <utility>

namespace weir {

constinit std::atomic<uint32_t> detail::stop_signal_count{0};

namespace {

constexpr size_t most_handlers = 32;

/// A slot keeps its handler for ever. The kernel's table is then the only state that changes, so nothing can go wrong
/// in a vfork child, between two threads, or when a program chains to the handler that it replaced.
constinit std::array<std::atomic<SignalHandler>, most_handlers> handlers{};

/// The last two arguments are only passed on, so they may be anything for a handler that takes one.
[[gnu::noinline]] void run_handler(int signal, siginfo_t* information, void* context, size_t slot) {
  const uint32_t step = is_stop_signal(signal) ? 1 : 0;
  // Before, since the handler may not return. After, for a call that another thread began before the flag was set.
  detail::stop_signal_count += step;
  reinterpret_cast<void (*)(int, siginfo_t*, void*)>(reinterpret_cast<void*>(handlers[slot].load()))(
      signal, information, context);
  detail::stop_signal_count += step;
}

template <size_t slot>
void handle(int signal, siginfo_t* information, void* context) {
  run_handler(signal, information, context, slot);
}

SignalHandler handler_for(size_t slot) {
  static constexpr auto all = []<size_t... index>(std::index_sequence<index...>) {
    return std::array{handle<index>...};
  }
  (std::make_index_sequence<most_handlers>{});
  return reinterpret_cast<SignalHandler>(reinterpret_cast<void*>(all[slot]));
}

}  // namespace

SignalHandler counting_handler(SignalHandler handler) {
  const bool is_function = handler != SIG_DFL && handler != SIG_IGN && handler != SIG_HOLD && handler != SIG_ERR;
  if (!is_function || original_handler(handler) != handler) return handler;
  for (size_t slot = 0; slot < most_handlers; ++slot) {
    SignalHandler found = nullptr;
    if (handlers[slot].compare_exchange_strong(found, handler) || found == handler) return handler_for(slot);
  }
  return handler;
}

SignalHandler original_handler(SignalHandler handler) {
  for (size_t slot = 0; slot < most_handlers && handlers[slot] != nullptr; ++slot) {
    if (handler == handler_for(slot)) return handlers[slot];
  }
  return handler;
}

}  // namespace weir
