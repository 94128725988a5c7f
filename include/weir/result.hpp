// Expected failures as values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace weir {

/// A position in a file, counted from 1. Line 0 means that there is no position.
struct Position {
  uint32_t line = 0;
  uint32_t column = 0;
};

/// Whose fault an error is. It decides a command's exit status and a control call's error code.
enum class Fault : uint8_t { failed, bad_input, not_found, denied };

struct Error {
  std::string message;
  Fault fault = Fault::failed;
  Position where{};
  std::string file{};

  /// `file:line:column: message`, leaving out what is not known.
  [[nodiscard]] std::string text() const;
  /// `file:line:column: warning: message`.
  [[nodiscard]] std::string text_as_warning() const;
};

template <class T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

// These are cold, so the compiler spends neither time nor inlining on the paths that call them.
[[gnu::cold]] Failure fail(std::string message, Fault fault = Fault::failed);
[[gnu::cold]] Failure bad_input(Position where, std::string message);
/// Fails with the message "`action`: the text of errno".
[[gnu::cold]] Failure system_failure(std::string_view action);

}  // namespace weir

/// Yields the value of a Result, or returns its error from the enclosing function.
#define WEIR_TRY(...)                                                      \
  __extension__({                                                          \
    auto weir_tried = (__VA_ARGS__);                                       \
    if (!weir_tried) return ::weir::detail::propagate(weir_tried.error()); \
    ::weir::detail::unwrap(std::move(weir_tried));                         \
  })

namespace weir::detail {
[[gnu::cold]] Failure propagate(Error& error);

template <class T>
T unwrap(Result<T>&& result) {
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
}  // namespace weir::detail
