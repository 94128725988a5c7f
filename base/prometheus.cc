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

}  // namespace

void Writer::family(std::string_view name, Type type, std::string_view help) {
  family_ = name;
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type == Type::counter ? "counter" : "gauge");
}

void Writer::sample(Labels labels, double value) {
  text_ += family_;
  char separator = '{';
  for (const auto& [name, label] : labels) {
    text_.append(1, std::exchange(separator, ',')).append(name).append("=\"");
    append_label_value(text_, label);
    text_ += '"';
  }
  text_ += labels.size() == 0 ? " " : "} ";
  if (std::isfinite(value)) {
    std::array<char, 32> digits{};
    text_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  } else {
    text_ += std::isnan(value) ? "NaN" : (value > 0 ? "+Inf" : "-Inf");
  }
  text_ += '\n';
}

}  // namespace weir::metrics
