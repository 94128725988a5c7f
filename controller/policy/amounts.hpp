// A figure for each thing that a token bucket can limit.
#pragma once

#include <weir/options.hpp>

#include "controller/algorithms/max_min.hpp"

namespace weir::controller {

enum Meter : uint8_t { all_bytes, read_bytes, written_bytes, data_calls, metadata_calls };
inline constexpr std::array all_meters{all_bytes, read_bytes, written_bytes, data_calls, metadata_calls};
inline constexpr std::array meter_names{"rate", "read", "write", "iops", "meta"};

/// A rate per second for each Meter.
using Amounts = std::array<double, all_meters.size()>;
inline constexpr Amounts no_limits{unbounded, unbounded, unbounded, unbounded, unbounded};

constexpr bool counts_calls(Meter meter) { return meter >= data_calls; }

inline double in_seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

/// The least rate of what is slowed for a latency's sake, unless the user gives another.
inline constexpr ByteRate usual_floor{5 << 20};
inline constexpr std::pair<Duration, Duration> latency_range{10us, 1min};

/// For people: "50MiB/s", "5000/s", "unlimited".
std::string to_text(Meter meter, double amount);

/// "310us", "4.2ms", "1.5s".
std::string rounded_seconds(double seconds);

/// As it is written: a rate of bytes, or a map such as `{rate: 500MiB/s, meta: 5000}`.
struct WrittenAmounts {
  std::optional<ByteRate> rate;
  std::optional<ByteRate> read;
  std::optional<ByteRate> write;
  std::optional<CallRate> iops;
  std::optional<CallRate> meta;

  static constexpr auto fields = std::tuple{field("rate", &WrittenAmounts::rate, "Bytes read and written together"),
                                            field("read", &WrittenAmounts::read, "Bytes read"),
                                            field("write", &WrittenAmounts::write, "Bytes written"),
                                            field("iops", &WrittenAmounts::iops, "Read, write and sync calls"),
                                            field("meta", &WrittenAmounts::meta, "Metadata calls")};

  [[nodiscard]] Amounts values_or(double otherwise) const;
};

struct AmountsOption {
  WrittenAmounts amounts;
  /// The file has the word `calibrate` instead of amounts.
  bool calibrates = false;
  /// Likewise `auto`.
  bool is_auto = false;
  Position where{};
};

}  // namespace weir::controller

template <>
struct weir::Codec<weir::controller::AmountsOption> {
  static Result<controller::AmountsOption> read(const Value& value, Warnings& warnings);
  static Value write(const controller::AmountsOption& option);
  static OptionInfo describe();
};
