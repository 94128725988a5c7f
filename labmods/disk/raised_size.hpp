// A change that raises `size` lets the store grow before the runtime has recorded the change. If the change then fails,
// or the daemon is killed, the driver starts again with the old `size`. This note tells it to keep the new room.
#pragma once

#include <fstream>
#include <weir/hash.hpp>
#include <weir/stack_environment.hpp>

namespace weir::labmods {

class RaisedSize {
 public:
  RaisedSize(const StackEnvironment& environment, const std::string& device)
      : path_{environment.kept_file + "-size-" + std::to_string(mix(0, device))} {}

  void note(Bytes asked, Bytes raised) const { std::ofstream{path_} << asked.count << ' ' << raised.count << '\n'; }

  /// The size to use where the stack asks for `asked`.
  [[nodiscard]] Bytes instead_of(Bytes asked) const {
    Bytes noted;
    Bytes raised;
    std::ifstream{path_} >> noted.count >> raised.count;
    return noted == asked ? std::max(asked, raised) : asked;
  }

 private:
  std::string path_;
};

}  // namespace weir::labmods
