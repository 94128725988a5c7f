// Data goes to standard output, and messages to standard error.
#pragma once

#include "tools/weir/command.hpp"

namespace weir::cli {

void print(std::string_view text);
void print_json(const Value& value);
/// Prints `value` and returns true if `--json` was given.
bool print_if_json(const Arguments& arguments, const Value& value);

/// `weir: message`, on a line.
void say(std::string_view message);
/// An error with a place in a file begins with that place, as a compiler's does.
void report(const Error& error);
void report_warnings(std::span<const Error> warnings, std::string_view file);

/// Writes a line of a server's log to standard error, from any thread. The line must be printable.
void log_line(const std::string& line);

}  // namespace weir::cli
