// One program holds all the fuzz targets, and WEIR_FUZZ names the one to run.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace weir::test {

struct Target {
  Target(const char* name, void (*run)(std::string_view input));
};

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", what);
  std::abort();
}

}  // namespace weir::test
