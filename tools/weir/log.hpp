#pragma once

#include <string>

namespace weir::cli {

/// A line of a server's log, on standard error, from any thread. It must be printable.
void log_line(const std::string& line);

}  // namespace weir::cli
