// What the readers of JSON and YAML have in common.
#pragma once

#include <weir/value.hpp>

namespace weir {

/// Trees are copied, compared and destroyed by recursion, so none may be deeper than this.
inline constexpr size_t max_nesting = 64;

/// Fails at the first entry of `map` whose key an earlier one has.
Result<> check_keys_differ(const Value& map);

/// Whether `text` is a number in JSON's grammar.
bool is_json_number(std::string_view text);

// JSON and YAML can only hold Unicode, and a name may be any bytes. So a byte XX that is not part of a UTF-8 character
// is written as the private-use character U+EFXX, which every parser accepts and keeps.

/// Whether `text` begins with one of U+EF80 to U+EFFF. If a name really has such a character, each byte is escaped.
inline bool starts_with_byte_escape(std::string_view text) {
  return text.size() >= 3 && text[0] == '\xee' && (text[1] == '\xbe' || text[1] == '\xbf');
}

/// `text` is valid UTF-8, but may have U+DC80 to U+DCFF, by which Python writes the same bytes.
inline std::string with_bytes_unescaped(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool is_pythons = text.size() >= 3 && text[0] == '\xed' && (text[1] == '\xb2' || text[1] == '\xb3');
    const bool is_escape = is_pythons || starts_with_byte_escape(text);
    bytes += is_escape ? static_cast<char>((text[1] & 3) << 6 | (text[2] & 0x3f)) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return bytes;
}

}  // namespace weir
