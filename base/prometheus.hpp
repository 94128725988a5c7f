// Writes Prometheus's text format, version 0.0.4.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace weir::metrics {

class Writer {
 public:
  enum class Type : unsigned char { counter, gauge, histogram };
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  /// Starts a family. All its samples follow before the next one starts.
  void family(std::string_view name, Type type, std::string_view help);
  /// A label's value may be any bytes.
  void sample(Labels labels, double value);

  struct Bucket {
    double bound;
    /// Of this bucket alone.
    double count;
  };
  /// The buckets are in order, and the last bound is infinity.
  void histogram(Labels labels, std::span<const Bucket> buckets, double sum);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void line(std::string_view suffix, Labels labels, std::string_view bound, double value);

  std::string family_;
  std::string text_;
};

}  // namespace weir::metrics
