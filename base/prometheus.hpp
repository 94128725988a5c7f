// Writes Prometheus's text format, version 0.0.4.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace weir::metrics {

class Writer {
 public:
  enum class Type : unsigned char { counter, gauge };
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  /// Starts a family. All its samples follow before the next one starts.
  void family(std::string_view name, Type type, std::string_view help);
  /// A label's value may be any bytes.
  void sample(Labels labels, double value);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string family_;
  std::string text_;
};

}  // namespace weir::metrics
