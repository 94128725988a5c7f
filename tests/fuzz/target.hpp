// One program holds all the fuzz targets, and WEIR_FUZZ names the one to run.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace weir::test {

struct Target {
  Target(const char* name, void (*run)(std::string_view input));
};

/// The input as a list of plain structs.
template <class Step>
std::vector<Step> steps_in(std::string_view input) {
  std::vector<Step> steps(input.size() / sizeof(Step));
  if (!steps.empty()) std::memcpy(steps.data(), input.data(), steps.size() * sizeof(Step));
  return steps;
}

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", what);
  std::abort();
}

}  // namespace weir::test
