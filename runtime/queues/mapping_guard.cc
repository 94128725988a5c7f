#include "runtime/queues/mapping_guard.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "guest/arch/system_call.hpp"

namespace weir {
namespace {

struct Guarded {
  std::atomic<uintptr_t> start;
  std::atomic<size_t> size;
  std::atomic<bool> has_faulted;
};

// Twice as many, since a queue's mapping may outlast its place in the table for a moment.
constinit std::array<Guarded, 2 * MappingGuard::most_guards> guarded{};
constinit std::mutex mutex;
struct sigaction earlier_action;

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (Guarded& each : guarded) {
    const uintptr_t start = each.start;
    if (info->si_code <= 0 || start == 0 || address - start >= each.size) continue;
    each.has_faulted = true;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (system_call(SYS_mmap, start, each.size.load(), PROT_READ | PROT_WRITE, flags, -1, 0) > 0) return;
  }
  ::sigaction(signal, &earlier_action, nullptr);
  ::raise(signal);
}

void install_handler() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  struct sigaction before {};
  ::sigaction(SIGBUS, &action, &before);
  if (before.sa_sigaction != on_bus_error) earlier_action = before;
}

}  // namespace

MappingGuard::MappingGuard(std::span<std::byte> memory) {
  const std::lock_guard lock{mutex};
  while (guarded.at(index_).start != 0) ++index_;
  if (index_ == 0) install_handler();
  guarded[index_].has_faulted = false;
  guarded[index_].size = memory.size();
  guarded[index_].start = reinterpret_cast<uintptr_t>(memory.data());
}

MappingGuard::~MappingGuard() { guarded[index_].start = 0; }

bool MappingGuard::has_faulted() const { return guarded[index_].has_faulted; }

}  // namespace weir
