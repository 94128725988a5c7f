// For `weir doctor`: which of the newer calls that Weir can use this kernel has, and what Weir does without each.
#pragma once

#include <string>
#include <vector>

namespace weir::cli {

struct Finding {
  const char* name;
  bool is_available;
  std::string detail;
};

std::vector<Finding> kernel_features();

}  // namespace weir::cli
