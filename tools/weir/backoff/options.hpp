// The options of `weir run` by which a command backs off for others: --latency and --yield.
#pragma once

#include "tools/weir/command.hpp"

namespace weir::cli {

struct BackoffOptions {
  /// Nothing under --yield.
  std::optional<Duration> latency;
  ByteRate floor;

  static Result<BackoffOptions> from(const Arguments& arguments);

  [[nodiscard]] const char* module() const { return latency ? "latency" : "yield"; }
  /// The module's options for a rate of bytes.
  [[nodiscard]] Value limits_at(double rate) const;
  /// The rate of bytes whose limits would just allow this much. Calls load a device or a server too.
  [[nodiscard]] double rate_for(double bytes, double data_calls, double metadata_calls) const;
};

inline bool backs_off(const Arguments& arguments) { return arguments.has("--latency") || arguments.has("--yield"); }

/// The limiter, at its floor; null without either option.
Result<Value> backoff_module(const Arguments& arguments);

}  // namespace weir::cli
