#include "guest/shared/machine_clock.hpp"

#include <fcntl.h>

#include <charconv>
#include <ctime>
#include <optional>

#include "guest/arch/system_call.hpp"
#include "guest/shared/symbols.hpp"

namespace weir {
namespace {

using ReadClock = int (*)(clockid_t, timespec*);

constexpr Duration tolerated_disagreement = 1ms;

constinit std::atomic<ReadClock> library_clock{nullptr};
constinit std::atomic<int64_t> namespace_offset_ns{0};

Duration read_clock(clockid_t clock) {
  ReadClock read = library_clock.load(std::memory_order_relaxed);
  if (read == nullptr) {
    read = reinterpret_cast<ReadClock>(symbol_in_libc("clock_gettime"));
    library_clock.store(read, std::memory_order_relaxed);
  }
  timespec time{};
  read(clock, &time);
  return std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec};
}

/// The file's first line is "monotonic SECONDS NANOSECONDS".
std::optional<Duration> offset_in_proc() {
  const long file = system_call(SYS_openat, AT_FDCWD, "/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 128> text{};
  const long length = system_call(SYS_read, file, text.data(), text.size());
  system_call(SYS_close, file);
  std::array<int64_t, 2> numbers{};
  const char* at = text.data();
  const char* end = at + std::max(length, 0L);
  for (int64_t& number : numbers) {
    while (at < end && *at != '-' && (*at < '0' || *at > '9')) ++at;
    at = std::from_chars(at, end, number).ptr;
  }
  return std::chrono::seconds{numbers[0]} + Duration{numbers[1]};
}

}  // namespace

Instant MachineClock::now() {
  return Instant{read_clock(CLOCK_MONOTONIC) - Duration{namespace_offset_ns.load(std::memory_order_relaxed)}};
}

int64_t MachineClock::boot_time_ns() {
  // Being descheduled between the two readings would look like an offset.
  for (;;) {
    const Instant before = machine_clock().now();
    const Duration wall = read_clock(CLOCK_REALTIME);
    if (machine_clock().now() - before < tolerated_disagreement / 4) return (wall - before.time_since_epoch()).count();
  }
}

void MachineClock::calibrate() { namespace_offset_ns = offset_in_proc().value_or(0s).count(); }

void MachineClock::calibrate(int64_t published_boot_time_ns) {
  const Duration disagreement{published_boot_time_ns - boot_time_ns()};
  if (std::chrono::abs(disagreement) < tolerated_disagreement) return;
  namespace_offset_ns = offset_in_proc().value_or(Duration{namespace_offset_ns} + disagreement).count();
}

Duration coarse_time() { return read_clock(CLOCK_MONOTONIC_COARSE); }

Clock& machine_clock() {
  struct Only final : MachineClock {};
  static constinit Only clock;
  return clock;
}

}  // namespace weir
