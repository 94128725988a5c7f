#include "decimal.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <weir/text.hpp>

namespace weir::detail {
namespace {

// These bounds keep every number within the range of a double, yet lie far beyond any valid quantity.
constexpr size_t most_digits = 64;
constexpr int largest_exponent = 200;

bool digit_at(std::string_view text, size_t index) {
  return index < text.size() && text[index] >= '0' && text[index] <= '9';
}

/// Moves a run of digits, which single underscores may group, from `text` to `digits`.
bool take_digits(std::string_view& text, std::string& digits) {
  if (!digit_at(text, 0)) return false;
  while (digit_at(text, 0) || (text.starts_with('_') && digit_at(text, 1))) {
    if (text.front() != '_') digits += text.front();
    text.remove_prefix(1);
  }
  return true;
}

int take_exponent(std::string_view& text) {
  if (!text.starts_with('e') && !text.starts_with('E')) return 0;
  const bool negative = text.substr(1).starts_with('-');
  size_t index = negative || text.substr(1).starts_with('+') ? 2 : 1;
  if (!digit_at(text, index)) return 0;
  int exponent = 0;
  for (; digit_at(text, index); ++index) exponent = std::min(exponent * 10 + (text[index] - '0'), largest_exponent);
  text.remove_prefix(index);
  return negative ? -exponent : exponent;
}

template <class Real>
Real convert(const Decimal& decimal, int shift) {
  const std::string text = decimal.digits + 'e' + std::to_string(decimal.exponent + shift);
  Real number = std::numeric_limits<Real>::infinity();
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Failure comma_in(std::string_view text) {
  std::string with_point{text};
  std::string without{text};
  std::replace(with_point.begin(), with_point.end(), ',', '.');
  std::erase(without, ',');
  const bool several = text.size() - without.size() > 1;
  return bad_input({}, in_quotes(text) + " has a comma; did you mean " +
                           (several ? "" : in_quotes(with_point) + " or ") + in_quotes(without) + "?");
}

}  // namespace

double Decimal::as_double(int shift) const { return convert<double>(*this, shift); }
long double Decimal::as_wide(int shift) const { return convert<long double>(*this, shift); }

Result<Decimal> read_decimal(std::string_view text, std::string_view what, std::string_view example) {
  const std::string_view whole = trimmed(text);
  std::string_view rest = whole;
  Decimal decimal;
  if (rest.starts_with('-')) decimal.digits = "-";
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  bool has_digits = take_digits(rest, decimal.digits);
  if (rest.starts_with('.') && digit_at(rest, 1)) {
    decimal.digits += '.';
    rest.remove_prefix(1);
    has_digits = take_digits(rest, decimal.digits);
  }
  if (!has_digits || decimal.digits.size() > most_digits) {
    return bad_input({}, in_quotes(text) + " is not " + std::string{what} + "; write it like " + std::string{example});
  }
  if (rest.starts_with(',') && digit_at(rest, 1)) return comma_in(whole);
  decimal.exponent = take_exponent(rest);
  decimal.written = whole.substr(0, whole.size() - rest.size());
  decimal.unit = trimmed(rest);
  return decimal;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace weir::detail
