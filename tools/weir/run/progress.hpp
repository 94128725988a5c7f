// The line of `weir run --progress`.
#pragma once

#include <filesystem>
#include <weir/units.hpp>
#include <weir/value.hpp>

namespace weir::cli {

class Progress {
 public:
  static constexpr Duration interval = 1s;

  explicit Progress(std::filesystem::path runtime_directory);

  /// Writes to standard error: over the last line on a terminal, and a new line elsewhere.
  void update() { show(false); }
  /// Writes the last line, with the mean rate of the whole run.
  void finish() { show(true); }

 private:
  Value look();
  void show(bool is_last);

  std::filesystem::path directory_;
  Value first_;
  Value last_;
};

}  // namespace weir::cli
