// Quantities as people write them. An error says what is valid, or what was probably meant.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <weir/result.hpp>
#include <weir/units.hpp>

namespace weir {

Result<Bytes> parse_bytes(std::string_view text);
Result<ByteRate> parse_byte_rate(std::string_view text);
Result<CallRate> parse_call_rate(std::string_view text);
Result<Duration> parse_duration(std::string_view text);

/// A hint for a byte rate that is valid but may be a mistake: a small number with no unit.
std::optional<std::string> byte_rate_hint(std::string_view text);

/// Exact: parsing the text gives the same quantity back.
std::string to_text(Bytes bytes);
std::string to_text(ByteRate rate);
std::string to_text(CallRate rate);
std::string to_text(Duration duration);

/// Rounded, for people: "1.4 GiB".
std::string rounded_bytes(double bytes);

}  // namespace weir
