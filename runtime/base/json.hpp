#pragma once

#include <string>
#include <string_view>
#include <weir/value.hpp>

namespace weir {

/// Refuses duplicate keys and deep nesting. The values have no positions, but a syntax error has one.
Result<Value> parse_json(std::string_view text);

enum class JsonStyle : uint8_t { compact, pretty };

/// Always valid JSON, with no newline at the end: a byte that is not UTF-8 becomes U+FFFD. Compact text is one line.
std::string to_json(const Value& value, JsonStyle style = JsonStyle::compact);

}  // namespace weir
