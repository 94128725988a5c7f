// Data goes to standard output, and messages to standard error.
#pragma once

#include <span>
#include <string_view>
#include <weir/value.hpp>

namespace weir::cli {

void print(std::string_view text);
void print_json(const Value& value);

/// `weir: message`, on a line.
void say(std::string_view message);
/// An error with a place in a file begins with that place, as a compiler's does.
void report(const Error& error);
void report_warnings(std::span<const Error> warnings, std::string_view file);

}  // namespace weir::cli
