#include "libraries.hpp"

#include <linux/futex.h>

#include "process.hpp"

namespace weir::intercept {
namespace {

WEIR_USED_AT_START constinit std::atomic<uint32_t> is_locked{0};
constinit __thread bool is_locked_for_fork = false;

bool lock(LibraryLock::Wait wait) {
  constexpr timespec pause{0, 200'000};
  constexpr int most_pauses = 4000;
  for (int pauses = 0; is_locked.exchange(1) != 0; ++pauses) {
    if (wait == LibraryLock::Wait::no || pauses == most_pauses) return false;
    // By futex, which every seccomp filter allows.
    system_call(SYS_futex, &is_locked, FUTEX_WAIT_PRIVATE, 1, &pause);
  }
  return true;
}

}  // namespace

LibraryLock::LibraryLock(Wait wait) : is_held_{lock(wait)} {}

LibraryLock::~LibraryLock() {
  if (is_held_) is_locked = 0;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only the lock's holder may call it.
bool LibraryLock::find(FunctionRef<bool(const dl_phdr_info&)> visit) const {
  const auto call = [](dl_phdr_info* library, size_t /*size*/, void* function) {
    return static_cast<int>((*static_cast<decltype(visit)*>(function))(*library));
  };
  return ::dl_iterate_phdr(call, &visit) != 0;
}

// A process with one thread writes nothing, which after a fork would cost a page fault.
void lock_libraries_for_fork() {
  if (!is_single_threaded()) is_locked_for_fork = lock(LibraryLock::Wait::yes);
}

void unlock_libraries_in_parent() {
  if (!is_locked_for_fork) return;
  is_locked_for_fork = false;
  is_locked = 0;
}

void unlock_libraries_in_child() {
  is_locked_for_fork = false;
  if (is_locked != 0) is_locked = 0;
}

}  // namespace weir::intercept
