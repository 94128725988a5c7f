// Calls that install signal handlers. Those for the signals that stop a program are replaced by counting ones, which
// the program never sees.
#include "guest/attach/launch.hpp"
#include "guest/door/stop_signals.hpp"
#include "libraries.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

SignalHandler to_install(int signal, SignalHandler handler) {
  return is_stop_signal(signal) && !is_left_alone() ? counting_handler(handler) : handler;
}

bool holds(const dl_phdr_info& library, uintptr_t address) {
  return std::ranges::any_of(std::span{library.dlpi_phdr, library.dlpi_phnum}, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && address - library.dlpi_addr - segment.p_vaddr < segment.p_memsz;
  });
}

/// Go's runtime installs a handler for SIGURG as it is loaded, before any of its code can reach a file.
[[gnu::noinline]] void look_for_go_library(SignalHandler handler) {
  const auto address = reinterpret_cast<uintptr_t>(handler);
  if (handler == SIG_DFL || handler == SIG_IGN || !attach_early() || is_confined()) return;
  const char* path = "";
  LibraryLock{}.find([&](const dl_phdr_info& library) {
    if (holds(library, address)) path = library.dlpi_name;
    return holds(library, address);
  });
  // The program itself has no name here, and was examined before it started.
  if (*path == '\0' || !guest::has_go_runtime(path)) return;
  constexpr std::string_view obstacle =
      "it is a Go library, which calls the kernel directly; --intercept seccomp governs it";
  if (!guest::tolerate_ungoverned(runtimes, path, obstacle)) _exit(guest::own_failure);
}

}  // namespace

WEIR_WRAP(int, sigaction, int signal, const struct sigaction* action, struct sigaction* earlier) {
  if (signal == SIGURG && action != nullptr && (action->sa_flags & SA_ONSTACK) != 0) {
    look_for_go_library(action->sa_handler);
  }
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
