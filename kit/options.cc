#include <cmath>
#include <limits>
#include <weir/options.hpp>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "decimal.hpp"

namespace weir {
namespace {

Result<bool> parse_boolean(std::string_view text) {
  const std::string word = detail::lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return bad_input({}, in_quotes(text) + " is neither true nor false");
}

template <class Integer>
Result<Integer> parse_integer(std::string_view text) {
  constexpr Integer largest = std::numeric_limits<Integer>::max();
  const detail::Decimal decimal = WEIR_TRY(detail::read_decimal(text, "a whole number", "42"));
  const long double number = decimal.as_wide();
  if (!decimal.unit.empty() || number != std::floor(number) || number < 0 || number > largest) {
    return bad_input({}, in_quotes(text) + " is not a whole number from 0 to " + std::to_string(largest));
  }
  return static_cast<Integer>(number);
}

Result<double> parse_real(std::string_view text) {
  constexpr double largest = 1e100;
  const detail::Decimal decimal = WEIR_TRY(detail::read_decimal(text, "a number", "1.5"));
  if (!decimal.unit.empty() || std::abs(decimal.as_double()) > largest) {
    return bad_input({}, in_quotes(text) + " is not a plain number from -1e100 to 1e100");
  }
  return decimal.as_double();
}

Result<std::string> parse_text(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return bad_input({}, in_quotes(text) + " has a NUL character");
  return std::string{text};
}

template <class T>
struct Scalar {
  const char* type;
  const char* described;
  Result<T> (*parse)(std::string_view);
};

constexpr std::tuple scalars{
    Scalar<bool>{"boolean", "true or false", parse_boolean},
    Scalar<uint32_t>{"integer", "a whole number", parse_integer<uint32_t>},
    Scalar<uint64_t>{"integer", "a whole number", parse_integer<uint64_t>},
    Scalar<double>{"number", "a number", parse_real},
    Scalar<std::string>{"text", "text", parse_text},
    Scalar<Bytes>{"size", "a size such as 128KiB", parse_bytes},
    Scalar<ByteRate>{"rate", "a rate such as 50MiB/s", parse_byte_rate},
    Scalar<CallRate>{"call rate", "a number of calls a second", parse_call_rate},
    Scalar<Duration>{"duration", "a duration such as 100ms", parse_duration},
};

}  // namespace

template <class T>
Result<T> ScalarCodec<T>::read(const Value& value, Warnings& warnings) {
  const auto& scalar = std::get<Scalar<T>>(scalars);
  if (!value.is_scalar()) return detail::expected(value, scalar.described);
  const std::string subject = value.key.empty() ? "" : printable(value.key) + ": ";
  Result<T> option = scalar.parse(value.text);
  if (!option) return bad_input(value.where, subject + option.error().message);
  if constexpr (std::is_same_v<T, ByteRate>) {
    if (auto hint = byte_rate_hint(value.text)) warnings.push_back({subject + *hint, Fault::bad_input, value.where});
  }
  return option;
}

template <class T>
Value ScalarCodec<T>::write(const T& option) {
  if constexpr (requires { to_text(option); }) {
    return to_text(option);
  } else {
    return option;
  }
}

template <class T>
OptionInfo ScalarCodec<T>::describe() {
  return {.type = std::get<Scalar<T>>(scalars).type};
}

template struct ScalarCodec<bool>;
template struct ScalarCodec<uint32_t>;
template struct ScalarCodec<uint64_t>;
template struct ScalarCodec<double>;
template struct ScalarCodec<std::string>;
template struct ScalarCodec<Bytes>;
template struct ScalarCodec<ByteRate>;
template struct ScalarCodec<CallRate>;
template struct ScalarCodec<Duration>;

namespace detail {

Failure expected(const Value& value, std::string_view what) {
  std::string found = in_quotes(value.text);
  if (value.is_null()) found = "nothing";
  if (value.is_list()) found = "a list";
  if (value.is_map()) found = "a map";
  const std::string subject = value.key.empty() ? "" : printable(value.key) + ": ";
  return bad_input(value.where, subject + "expected " + std::string{what} + ", but found " + found);
}

Failure unknown_key(const Value& entry, const OptionInfo& record) {
  std::vector<std::string> names;
  names.reserve(record.within.size());
  for (const OptionInfo& member : record.within) names.push_back(member.name);
  std::string advice = names.empty() ? "; none belongs here" : suggestion(entry.key, names);
  if (entry.is_null() && entry.key.find(':') != std::string::npos) advice = "; put a space after the colon";
  return bad_input(entry.key_where, "unknown key " + in_quotes(entry.key) + advice);
}

Failure missing_key(const Value& record, std::string_view name) {
  return bad_input(record.where, "missing key " + in_quotes(name));
}

Result<size_t> read_choice(const Value& value, std::span<const char* const> names) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (value.is_scalar() && value.text == names[index]) return index;
  }
  const std::vector<std::string> known{names.begin(), names.end()};
  if (!value.is_scalar()) {
    Failure failure = expected(value, "one word");
    failure.value().message += suggestion({}, known);
    return failure;
  }
  const std::string subject = value.key.empty() ? "" : printable(value.key) + ": ";
  return bad_input(value.where, subject + "unknown value " + in_quotes(value.text) + suggestion(value.text, known));
}

}  // namespace detail
}  // namespace weir
