// Reads what a node sent. Anything missing or malformed reads as nothing, so no node can crash the controller.
#pragma once

#include <charconv>
#include <chrono>

#include "base/fields.hpp"

namespace weir::controller {

/// From 0 to 2^64.
inline double number_in(const Value& map, std::string_view key) {
  const std::string& text = field_of(map, key).text;
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number >= 0 && number <= 0x1p64 ? number : 0;
}

inline double in_seconds(std::chrono::nanoseconds time) { return std::chrono::duration<double>{time}.count(); }

}  // namespace weir::controller
