#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "decimal.hpp"

namespace weir {
namespace {

using detail::Decimal;
using detail::lower_case;
using detail::read_decimal;

constexpr long double fastest_byte_rate = 0x1p44L;
constexpr double slowest_call_rate = 0.001;
constexpr double fastest_call_rate = 1e9;
constexpr long double smallest_unhinted_rate = 100'000;
constexpr std::string_view byte_prefixes = "kmgtp";
constexpr std::string_view byte_rate_example = "50MiB/s, 50MB/s, 400Mbit/s, unlimited or paused";
constexpr std::string_view call_rate_example = "5000, 5000/s, 5k, unlimited or paused";

struct Unit {
  std::string_view name;
  uint64_t scale;
};

// Largest first, for printing.
constexpr std::array<Unit, 6> binary_units{
    {{"PiB", 1ULL << 50U}, {"TiB", 1ULL << 40U}, {"GiB", 1U << 30U}, {"MiB", 1U << 20U}, {"KiB", 1U << 10U}, {"B", 1}}};
constexpr std::array<Unit, 5> decimal_units{
    {{"TB", 1'000'000'000'000}, {"GB", 1'000'000'000}, {"MB", 1'000'000}, {"kB", 1000}, {"B", 1}}};
constexpr uint64_t second = 1'000'000'000;
constexpr std::array<Unit, 6> time_units{
    {{"h", 3600 * second}, {"m", 60 * second}, {"s", second}, {"ms", 1'000'000}, {"us", 1000}, {"ns", 1}}};
constexpr std::array<Unit, 5> other_time_units{
    {{"d", 86400 * second}, {"min", 60 * second}, {"sec", second}, {"\u00b5s", 1000}, {"\u03bcs", 1000}}};

bool take_suffix(std::string& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.resize(text.size() - suffix.size());
  return true;
}

Failure unknown_unit(std::string_view text, const Decimal& decimal, std::string_view example) {
  return bad_input({}, "unknown unit " + in_quotes(decimal.unit) + " in " + in_quotes(text) + "; write it like " +
                           std::string{example});
}

Failure out_of_range(std::string_view text, std::string_view range) {
  return bad_input({}, in_quotes(text) + " is out of range: " + std::string{range});
}

Failure bits_or_bytes(std::string_view text, const Decimal& decimal, size_t prefix_length, bool is_rate) {
  const std::string start = std::string{decimal.written} + std::string{decimal.unit.substr(0, prefix_length)};
  const std::string end = is_rate ? "/s" : "";
  return bad_input({}, in_quotes(text) + " could be bytes or bits; write " + in_quotes(start + "B" + end) + " or " +
                           in_quotes(start + "bit" + end));
}

/// Converts a number and its unit to bytes.
Result<long double> bytes_in(std::string_view text, bool is_rate) {
  const std::string_view example = is_rate ? byte_rate_example : "4096, 128KiB or 1.5GB";
  const Decimal decimal = WEIR_TRY(read_decimal(text, is_rate ? "a rate" : "a size", example));
  std::string unit = lower_case(decimal.unit);
  const bool slashed = is_rate && (take_suffix(unit, "/s") || take_suffix(unit, "/sec"));
  const bool abbreviated = is_rate && !slashed && unit.ends_with("bps") && take_suffix(unit, "ps");

  const size_t prefix = unit.empty() ? std::string_view::npos : byte_prefixes.find(unit.front());
  const int power = prefix == std::string_view::npos ? 0 : static_cast<int>(prefix) + 1;
  const bool says_binary = power > 0 && unit.size() > 1 && unit[1] == 'i';
  const size_t prefix_length = size_t{power > 0} + size_t{says_binary};
  const std::string base = unit.substr(prefix_length);

  bool bits = base == "bit" || base == "bits";
  if (!bits && !base.empty() && base != "b" && base != "byte" && base != "bytes") {
    return unknown_unit(text, decimal, example);
  }
  if (base == "b" && decimal.unit[prefix_length] == 'b') {
    // A user who writes `mb` is ignoring case, but a user who writes `Mb` may mean bits.
    if (!abbreviated && decimal.unit.front() != unit.front())
      return bits_or_bytes(text, decimal, prefix_length, is_rate);
    bits = abbreviated;
  }
  const long double amount =
      says_binary || base.empty() ? std::ldexp(decimal.as_wide(), 10 * power) : decimal.as_wide(3 * power);
  return bits ? amount / 8 : amount;
}

template <class AnyRate>
std::optional<AnyRate> named_rate(std::string_view text) {
  const std::string word = lower_case(detail::trimmed(text));
  if (word == "unlimited") return AnyRate::unlimited();
  if (word == "paused") return AnyRate::paused();
  return std::nullopt;
}

Failure zero_rate(std::string_view text, std::string_view range) {
  return bad_input({}, in_quotes(text) +
                           R"( is not a rate: write "unlimited" for no limit, or "paused" to let nothing )" + "pass; " +
                           std::string{range});
}

/// Prints `count` in the largest unit that divides it. The last of `units` must have a scale of 1.
std::string in_whole_units(uint64_t count, std::span<const Unit> units) {
  const Unit& unit =
      *std::find_if(units.begin(), units.end(), [&](const Unit& each) { return count % each.scale == 0; });
  return std::to_string(count / unit.scale) + std::string{unit.name};
}

template <class... Precision>
std::string fixed_point(double number, Precision... precision) {
  std::array<char, 400> digits{};
  char* const end = digits.data() + digits.size();
  return {digits.data(), std::to_chars(digits.data(), end, number, std::chars_format::fixed, precision...).ptr};
}

}  // namespace

Result<Bytes> parse_bytes(std::string_view text) {
  const long double bytes = WEIR_TRY(bytes_in(text, false));
  if ((bytes != 0 && bytes < 1) || std::round(bytes) >= 0x1p64L) {
    return out_of_range(text, "sizes are whole bytes, from 0 to under 16384PiB");
  }
  return Bytes{static_cast<uint64_t>(std::round(bytes))};
}

Result<ByteRate> parse_byte_rate(std::string_view text) {
  constexpr std::string_view range = "rates run from 1B/s to 16TiB/s";
  if (const auto named = named_rate<ByteRate>(text)) return *named;
  const long double rate = WEIR_TRY(bytes_in(text, true));
  if (rate <= 0) return zero_rate(text, range);
  if (rate < 1 || rate > fastest_byte_rate) return out_of_range(text, range);
  return ByteRate{static_cast<double>(std::round(rate))};
}

Result<CallRate> parse_call_rate(std::string_view text) {
  constexpr std::string_view range = "call rates run from 0.001/s to 1e9/s";
  constexpr std::string_view prefixes = "kmg";
  if (const auto named = named_rate<CallRate>(text)) return *named;
  const Decimal decimal = WEIR_TRY(read_decimal(text, "a number of calls a second", call_rate_example));
  std::string unit = lower_case(decimal.unit);
  for (const std::string_view suffix : {"/s", "/sec", "iops", "ops", "calls", " "}) take_suffix(unit, suffix);
  if (unit.size() > 1 || prefixes.find(unit) == std::string_view::npos) {
    return unknown_unit(text, decimal, call_rate_example);
  }
  const double rate = decimal.as_double(unit.empty() ? 0 : 3 * (static_cast<int>(prefixes.find(unit)) + 1));
  if (rate <= 0) return zero_rate(text, range);
  if (rate < slowest_call_rate || rate > fastest_call_rate) return out_of_range(text, range);
  return CallRate{rate};
}

Result<Duration> parse_duration(std::string_view text) {
  constexpr std::string_view example = "50us, 100ms, 2s, 1.5m or 1h";
  const Decimal decimal = WEIR_TRY(read_decimal(text, "a duration", example));
  if (decimal.unit.empty()) {
    const std::string number{decimal.written};
    return bad_input(
        {}, in_quotes(text) + " needs a unit, as in " + in_quotes(number + "s") + " or " + in_quotes(number + "ms"));
  }
  const std::string name = lower_case(decimal.unit);
  uint64_t scale = 0;
  for (const auto units : {std::span<const Unit>{time_units}, std::span<const Unit>{other_time_units}}) {
    for (const Unit& unit : units) scale = unit.name == name ? unit.scale : scale;
  }
  if (scale == 0) return unknown_unit(text, decimal, example);
  const long double nanoseconds = decimal.as_wide() * static_cast<long double>(scale);
  const long double whole = std::round(nanoseconds);
  if ((nanoseconds != 0 && whole < 1) || whole >= 0x1p63L) {
    return out_of_range(text, "durations are 0s, or from 1ns to 292 years");
  }
  return Duration{static_cast<int64_t>(whole)};
}

std::optional<std::string> byte_rate_hint(std::string_view text) {
  const auto decimal = read_decimal(text, {}, {});
  if (!decimal || !decimal->unit.empty() || decimal->as_wide() >= smallest_unhinted_rate || !parse_byte_rate(text)) {
    return std::nullopt;
  }
  const std::string number{decimal->written};
  return in_quotes(number) + " means " + number + " bytes a second, where rsync would read KiB; write " +
         in_quotes(number + "KiB/s") + " for that, or " + in_quotes(number + "B/s") + " if you do mean bytes";
}

std::string to_text(Bytes bytes) {
  if (bytes.count == 0) return "0B";
  std::string binary = in_whole_units(bytes.count, binary_units);
  std::string decimal = in_whole_units(bytes.count, decimal_units);
  return decimal.size() + 1 < binary.size() ? decimal : binary;
}

std::string to_text(ByteRate rate) {
  if (rate.is_unlimited()) return "unlimited";
  if (rate.is_paused()) return "paused";
  return to_text(Bytes{static_cast<uint64_t>(std::round(rate.per_second))}) + "/s";
}

std::string to_text(CallRate rate) {
  if (rate.is_unlimited()) return "unlimited";
  if (rate.is_paused()) return "paused";
  return fixed_point(rate.per_second) + "/s";
}

std::string to_text(Duration duration) {
  if (duration.count() == 0) return "0s";
  const auto count = static_cast<uint64_t>(duration.count());
  return duration.count() < 0 ? '-' + in_whole_units(-count, time_units) : in_whole_units(count, time_units);
}

std::string rounded_bytes(double bytes) {
  // A figure that would round to 1024 belongs to the next unit.
  size_t index = binary_units.size() - 1;
  for (; index > 0 && bytes >= 1023.5; --index) bytes /= 1024;
  const bool whole = index == binary_units.size() - 1 || bytes >= 99.95;
  return fixed_point(bytes, whole ? 0 : 1) + ' ' + std::string{binary_units.at(index).name};
}

}  // namespace weir
