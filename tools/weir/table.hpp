#pragma once

#include <string>
#include <vector>

namespace weir::cli {

/// Lines up columns of text. Every cell is made printable.
class Table {
 public:
  /// Columns from `first_figure` on are aligned to the right.
  explicit Table(size_t first_figure = std::string::npos) : first_figure_{first_figure} {}

  void add(std::vector<std::string> row);
  [[nodiscard]] std::string text() const;

 private:
  size_t first_figure_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<size_t> widths_;
};

}  // namespace weir::cli
