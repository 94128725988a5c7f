// `fail`, `bad_input` and `system_failure` with a format string: `bad_input(where, "no share is named {}", name)`.
#pragma once

#include <fmt/core.h>

#include <vector>
#include <weir/result.hpp>
#include <weir/text.hpp>

namespace weir {
namespace detail {
Failure format_failure(Fault fault, Position where, fmt::string_view format, fmt::format_args arguments);

/// Leaves `fail("text")` and `fail("text", Fault::denied)` to the kit's own functions.
template <class... Arguments>
concept FormatArguments = sizeof...(Arguments) > 0 && (!std::is_same_v<Arguments, Fault> && ...);
}  // namespace detail

template <class... Arguments>
Failure fail(Fault fault, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  return detail::format_failure(fault, {}, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
requires detail::FormatArguments<Arguments...> Failure fail(fmt::format_string<const Arguments&...> format,
                                                            const Arguments&... arguments) {
  return detail::format_failure(Fault::failed, {}, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
requires detail::FormatArguments<Arguments...> Failure bad_input(Position where,
                                                                 fmt::format_string<const Arguments&...> format,
                                                                 const Arguments&... arguments) {
  return detail::format_failure(Fault::bad_input, where, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
requires detail::FormatArguments<Arguments...> Failure system_failure(fmt::format_string<const Arguments&...> format,
                                                                      const Arguments&... arguments) {
  return system_failure(fmt::format(format, arguments...));
}

/// Sorts warnings by their position in the file, and replaces all but the first 50 by a count.
void sort_and_shorten(std::vector<Error>& warnings);

}  // namespace weir
