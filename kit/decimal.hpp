// The number at the start of a quantity, and the unit after it.
#pragma once

#include <string>
#include <string_view>
#include <weir/result.hpp>

namespace weir::detail {

struct Decimal {
  std::string digits;  ///< With the sign and the point, without underscores.
  int exponent = 0;
  std::string_view written;  ///< The number as the user wrote it.
  std::string_view unit;

  /// The number times 10^`shift`, rounded once, so that `1.1k` and `1100` are equal.
  [[nodiscard]] double as_double(int shift = 0) const;
  /// The same, wide enough for every 64-bit integer.
  [[nodiscard]] long double as_wide(int shift = 0) const;
};

/// `what` and `example` go into the error message, as in "a rate" and "50MiB/s".
Result<Decimal> read_decimal(std::string_view text, std::string_view what, std::string_view example);

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

}  // namespace weir::detail
