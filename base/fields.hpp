// Reads a message from another process or version of Weir. Whatever is missing or malformed reads as null, "" or 0.
#pragma once

#include <charconv>
#include <weir/value.hpp>

namespace weir {

inline const Value& field_of(const Value& map, std::string_view key) {
  static const Value nothing;
  const Value* entry = map.find(key);
  return entry != nullptr ? *entry : nothing;
}

inline const std::string& text_at(const Value& map, std::string_view key) { return field_of(map, key).text; }
inline const std::vector<Value>& items_at(const Value& map, std::string_view key) { return field_of(map, key).items; }
inline bool flag_at(const Value& map, std::string_view key) { return text_at(map, key) == "true"; }

/// A number outside 0 to 2^64 reads as 0.
inline double number_of(const Value& value) {
  double number = 0;
  std::from_chars(value.text.data(), value.text.data() + value.text.size(), number);
  return number >= 0 && number <= 0x1p64 ? number : 0;
}
inline double number_at(const Value& map, std::string_view key) { return number_of(field_of(map, key)); }

}  // namespace weir
