#include "base/prometheus.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/messages.hpp"

namespace weir::metrics {
namespace {

/// Escapes what is not printable UTF-8: the format allows only UTF-8, and curl prints the page to a terminal.
void append_label_value(std::string& text, std::string_view value) {
  // A name with the letters `\n` must not give the same series as a name with a newline.
  std::string unambiguous;
  for (size_t at = 0; at < value.size(); ++at) {
    const bool spells_escape = value[at] == '\\' && at + 1 < value.size() &&
                               std::string_view{"xnrt"}.find(value[at + 1]) != std::string_view::npos;
    unambiguous += spells_escape ? std::string_view{"\\x5c"} : value.substr(at, 1);
  }
  for (const char letter : printable(unambiguous)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
}

std::string number_text(double value) {
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : (value > 0 ? "+Inf" : "-Inf");
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

}  // namespace

void Writer::family(std::string_view name, Type type, std::string_view help) {
  constexpr std::array type_names{"counter", "gauge", "histogram"};
  family_ = name;
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type_names.at(static_cast<size_t>(type)));
}

void Writer::sample(Labels labels, double value) { line("", labels, "", value); }

void Writer::histogram(Labels labels, std::span<const Bucket> buckets, double sum) {
  double count = 0;
  for (const Bucket& bucket : buckets) line("_bucket", labels, number_text(bucket.bound), count += bucket.count);
  line("_sum", labels, "", sum);
  line("_count", labels, "", count);
}

void Writer::line(std::string_view suffix, Labels labels, std::string_view bound, double value) {
  text_.append(family_).append(suffix);
  char separator = '{';
  const auto append_label = [&](std::string_view name, std::string_view label) {
    text_.append(1, std::exchange(separator, ',')).append(name).append("=\"");
    append_label_value(text_, label);
    text_ += '"';
  };
  for (const auto& [name, label] : labels) append_label(name, label);
  if (!bound.empty()) append_label("le", bound);
  text_.append(separator == '{' ? " " : "} ").append(number_text(value)).append("\n");
}

}  // namespace weir::metrics
