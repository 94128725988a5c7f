// Freestanding.
#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>

namespace weir {

/// 0 if `text` does not begin with a number.
template <class Number = uint64_t>
Number number_in(std::string_view text, int base = 10) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

}  // namespace weir
