// Bytes, rates and times. Freestanding: the interposer uses these too.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <limits>

namespace weir {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
/// A time on the machine's monotonic clock, or on a test's virtual one.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

struct Bytes {
  uint64_t count = 0;

  friend constexpr auto operator<=>(Bytes, Bytes) = default;  // NOLINT(modernize-use-nullptr): a false alarm
  friend constexpr Bytes operator+(Bytes left, Bytes right) { return {left.count + right.count}; }
  friend constexpr Bytes operator-(Bytes left, Bytes right) { return {left.count - right.count}; }
  constexpr Bytes& operator+=(Bytes more) { return *this = *this + more; }
  constexpr Bytes& operator-=(Bytes less) { return *this = *this - less; }
};

constexpr Bytes operator""_B(unsigned long long count) { return {count}; }
constexpr Bytes operator""_KiB(unsigned long long count) { return {count << 10U}; }
constexpr Bytes operator""_MiB(unsigned long long count) { return {count << 20U}; }
constexpr Bytes operator""_GiB(unsigned long long count) { return {count << 30U}; }

/// A number of `Unit`s per second. The default is unlimited.
template <class Unit>
struct Rate {
  double per_second = std::numeric_limits<double>::infinity();

  static constexpr Rate unlimited() { return {}; }
  static constexpr Rate paused() { return {0}; }
  [[nodiscard]] constexpr bool is_unlimited() const { return *this == unlimited(); }
  [[nodiscard]] constexpr bool is_paused() const { return *this == paused(); }
  friend constexpr auto operator<=>(const Rate&, const Rate&) = default;
};

struct Calls;
/// From 1 B/s to 16 TiB/s, in whole bytes.
using ByteRate = Rate<Bytes>;
/// From 0.001 to a billion a second.
using CallRate = Rate<Calls>;

}  // namespace weir
