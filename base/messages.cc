#include "base/messages.hpp"

#include <algorithm>

namespace weir {

Failure detail::format_failure(Fault fault, Position where, fmt::string_view format, fmt::format_args arguments) {
  return Failure{Error{fmt::vformat(format, arguments), fault, where}};
}

void sort_and_shorten(std::vector<Error>& warnings) {
  constexpr size_t most_warnings = 50;
  std::ranges::stable_sort(warnings, {}, [](const Error& each) {
    return std::pair{each.where.line, each.where.column};
  });
  if (warnings.size() <= most_warnings + 1) return;
  warnings[most_warnings].message = fmt::format("{} more warnings from here on", warnings.size() - most_warnings);
  warnings.resize(most_warnings + 1);
}

}  // namespace weir
